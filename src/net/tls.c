#include "net/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define RECORD_BYTES ((size_t)SSL3_RT_MAX_PLAIN_LENGTH)
#define BATCH_RECORDS 4
#define OUTPUT_BYTES (BATCH_RECORDS * (RECORD_BYTES + 64) + 1024)

struct tt_tls {
    pthread_mutex_t lock; /* an SSL object serves one thread at a time */
    SSL *session;
    const tt_descriptor *socket;
    unsigned char key[TT_TLS_KEY_BYTES];
    bool would_block;  /* the last read ended for want of bytes */
    bool read_over;    /* ... or for good, */
    int read_cause;    /* with this errno */
    int write_cause;   /* the errno of the first failed send */
    bool at_end;       /* of the socket's bytes */
    size_t records;    /* written under the present key */
    size_t unreported; /* bytes that are encrypted, but not yet reported as moved */
    size_t out_sent;   /* OpenSSL writes to `output`, so that one send takes several records */
    size_t out_filled;
    unsigned char output[OUTPUT_BYTES];
};

/* Made once, under the control loop's lock. */
static SSL_CTX *context;
static BIO_METHOD *transport;

static int transport_write(BIO *bio, const char *bytes, int count)
{
    tt_tls *tls = BIO_get_data(bio);
    if ((size_t)count > OUTPUT_BYTES - tls->out_filled)
        return -1;
    memcpy(tls->output + tls->out_filled, bytes, (size_t)count);
    tls->out_filled += (size_t)count;
    return count;
}

static int transport_read(BIO *bio, char *bytes, int count)
{
    tt_tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    ssize_t got = recv(tls->socket->number, bytes, (size_t)count, 0);
    if (got == 0)
        tls->at_end = true;
    else if (got < 0 && (errno == EAGAIN || errno == EINTR))
        BIO_set_retry_read(bio);
    else if (got < 0)
        tls->read_cause = errno;
    return (int)got;
}

static long transport_control(BIO *bio, int command, long number, void *pointer)
{
    (void)number, (void)pointer;
    const tt_tls *tls = BIO_get_data(bio);
    return command == BIO_CTRL_FLUSH || (command == BIO_CTRL_EOF && tls->at_end);
}

static int find_key(SSL *ssl, const unsigned char *identity, size_t length, SSL_SESSION **found)
{
    (void)identity, (void)length;
    static const unsigned char aes_128_gcm_sha256[] = {0x13, 0x01};
    const tt_tls *tls = SSL_get_app_data(ssl);
    SSL_SESSION *session = SSL_SESSION_new();
    if (!session || !SSL_SESSION_set1_master_key(session, tls->key, sizeof tls->key) ||
        !SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, aes_128_gcm_sha256)) ||
        !SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION)) {
        SSL_SESSION_free(session);
        return 0;
    }
    *found = session;
    return 1;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **identity, size_t *length,
                     SSL_SESSION **offered)
{
    (void)digest;
    *identity = (const unsigned char *)"tutti";
    *length = strlen("tutti");
    return find_key(ssl, *identity, *length, offered);
}

/* The system's openssl.cnf has been applied. Its choice of providers and groups holds, but not what
 * it says of versions and certificates, which is meant for talking to other programs. */
static bool choose_protocol(SSL_CTX *made)
{
    SSL_CTX_set_verify(made, SSL_VERIFY_NONE, NULL);
    SSL_CTX_clear_options(made, SSL_OP_NO_TLSv1_3 | SSL_OP_ALLOW_NO_DHE_KEX);
    return SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) &&
           SSL_CTX_set_max_proto_version(made, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256");
}

static bool prepare_context(void)
{
    if (context)
        return true;
    SSL_CTX *made = SSL_CTX_new(TLS_method());
    transport = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "tutti");
    if (!made || !transport || !choose_protocol(made)) {
        SSL_CTX_free(made);
        BIO_meth_free(transport);
        return false;
    }
    BIO_meth_set_write(transport, transport_write);
    BIO_meth_set_read(transport, transport_read);
    BIO_meth_set_ctrl(transport, transport_control);
    SSL_CTX_set_psk_use_session_callback(made, offer_key);
    SSL_CTX_set_psk_find_session_callback(made, find_key);
    SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(made, 0);
    /* Our messages carry their lengths, so truncation cannot pass for an orderly end. */
    SSL_CTX_set_options(made, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_read_ahead(made, 1);
    SSL_CTX_set_default_read_buffer_len(made, OUTPUT_BYTES);
    context = made;
    return true;
}

tt_tls *tt_tls_create(const tt_descriptor *socket, bool as_client,
                      const unsigned char key[TT_TLS_KEY_BYTES])
{
    tt_tls *tls = prepare_context() ? malloc(sizeof *tls) : NULL;
    if (!tls)
        return NULL;
    memset(tls, 0, offsetof(tt_tls, output));
    pthread_mutex_init(&tls->lock, NULL);
    tls->socket = socket;
    memcpy(tls->key, key, sizeof tls->key);
    tls->session = SSL_new(context);
    BIO *bio = tls->session && SSL_set_app_data(tls->session, tls) ? BIO_new(transport) : NULL;
    if (!bio) {
        tt_tls_destroy(tls);
        return NULL;
    }
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls->session, bio, bio);
    (as_client ? SSL_set_connect_state : SSL_set_accept_state)(tls->session);
    return tls;
}

void tt_tls_destroy(tt_tls *tls)
{
    if (tls)
        SSL_free(tls->session);
    free(tls);
}

/* 1 once `output` is empty, 0 if the socket is full, -1 if it failed. */
static int flush(tt_tls *tls)
{
    while (tls->out_sent < tls->out_filled) {
        ssize_t sent = send(tls->socket->number, tls->output + tls->out_sent,
                            tls->out_filled - tls->out_sent, MSG_NOSIGNAL);
        if (sent < 0 && (errno == EAGAIN || errno == EINTR))
            return 0;
        if (sent < 0) {
            /* The kernel reports a reset once, and a read would take it for an orderly end. */
            if (errno != EPIPE && !tls->write_cause)
                tls->write_cause = errno;
            return -1;
        }
        tls->out_sent += (size_t)sent;
    }
    tls->out_sent = tls->out_filled = 0;
    return 1;
}

int tt_tls_negotiate(tt_tls *tls)
{
    ERR_clear_error();
    int result = SSL_do_handshake(tls->session);
    if (result == 1 || tls->at_end || tls->read_cause)
        ERR_clear_error();
    /* A new socket always has room for these few hundred bytes. */
    if (flush(tls) != 1)
        return -1;
    /* "Reused" means that the pre-shared key was used; a certificate would prove nothing here. */
    if (result == 1)
        return SSL_session_reused(tls->session) ? 1 : -1;
    /* SSL_want_read stays true after the other end's alert. */
    bool waits = SSL_get_error(tls->session, result) == SSL_ERROR_WANT_READ;
    return waits && !tls->at_end && !tls->read_cause ? 0 : -1;
}

typedef struct {
    const struct iovec *part;
    const struct iovec *end;
    size_t offset;
} cursor;

/* Moves on by up to `bytes`, copying them if asked. Returns by how many. */
static size_t advance(cursor *at, size_t bytes, unsigned char *copy)
{
    size_t moved = 0;
    while (at->part < at->end) {
        size_t step = TT_MIN(bytes - moved, at->part->iov_len - at->offset);
        if (copy && step > 0)
            memcpy(copy + moved, (char *)at->part->iov_base + at->offset, step);
        moved += step;
        at->offset += step;
        if (at->offset < at->part->iov_len)
            break;
        at->part++;
        at->offset = 0;
    }
    return moved;
}

static bool encrypt_batch(tt_tls *tls, cursor at)
{
    if (tls->records >= TT_TLS_RECORDS_PER_KEY &&
        SSL_key_update(tls->session, SSL_KEY_UPDATE_NOT_REQUESTED))
        tls->records = 0;
    for (int i = 0; i < BATCH_RECORDS && at.part < at.end; i++) {
        unsigned char gathered[RECORD_BYTES];
        bool whole = at.part->iov_len - at.offset >= RECORD_BYTES;
        const void *record = whole ? (unsigned char *)at.part->iov_base + at.offset : gathered;
        size_t bytes = advance(&at, RECORD_BYTES, whole ? NULL : gathered);
        if (SSL_write(tls->session, record, (int)bytes) <= 0) {
            ERR_clear_error();
            errno = tls->read_cause ? tls->read_cause : EPIPE;
            return false;
        }
        tls->unreported += bytes;
        tls->records++;
    }
    return true;
}

bool tt_tls_export(tt_tls *tls, unsigned char *bytes, size_t count)
{
    static const char label[] = "EXPORTER-Channel-Binding"; /* RFC 9266 */
    return SSL_export_keying_material(tls->session, bytes, count, label, strlen(label), NULL, 0,
                                      0) == 1;
}

ssize_t tt_tls_write(tt_tls *tls, const struct iovec *parts, int count)
{
    cursor at = {parts, parts + count};
    size_t moved = 0;
    int state;
    pthread_mutex_lock(&tls->lock);
    while ((state = flush(tls)) == 1) {
        size_t settled = advance(&at, tls->unreported, NULL);
        tls->unreported -= settled;
        moved += settled;
        if (at.part == at.end)
            break;
        if (!encrypt_batch(tls, at)) {
            state = -1;
            break;
        }
    }
    pthread_mutex_unlock(&tls->lock);
    return moved == 0 && state < 0 ? -1 : (ssize_t)moved;
}

static void note_failed_read(tt_tls *tls)
{
    tls->would_block = SSL_want_read(tls->session) && !tls->at_end && !tls->read_cause;
    if (tls->would_block)
        return;
    ERR_clear_error();
    tls->read_over = true;
    if (!tls->at_end && !tls->read_cause)
        tls->read_cause = EBADMSG;
}

ssize_t tt_tls_read(tt_tls *tls, const struct iovec *parts, int count)
{
    cursor at = {parts, parts + count};
    size_t moved = advance(&at, 0, NULL);
    pthread_mutex_lock(&tls->lock);
    tls->would_block = false;
    while (at.part < at.end && !tls->would_block && !tls->read_over) {
        size_t got;
        if (SSL_read_ex(tls->session, (char *)at.part->iov_base + at.offset,
                        at.part->iov_len - at.offset, &got))
            moved += advance(&at, got, NULL);
        else
            note_failed_read(tls);
    }
    bool over = moved == 0 && tls->read_over;
    errno = tls->read_cause ? tls->read_cause : tls->write_cause;
    pthread_mutex_unlock(&tls->lock);
    return over ? -1 : (ssize_t)moved;
}

bool tt_tls_has_buffered(tt_tls *tls)
{
    pthread_mutex_lock(&tls->lock);
    bool has = tls->read_over || (!tls->would_block && SSL_has_pending(tls->session));
    pthread_mutex_unlock(&tls->lock);
    return has;
}
