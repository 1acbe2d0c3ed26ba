#include "net/handshake.h"

#include <endian.h>
#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "net/connection.h"

/* What is signed for it is never sent. */
#define PURPOSE_TLS_KEY 0xff

_Static_assert(TT_TLS_KEY_BYTES == TT_SIGNATURE_BYTES, "the key is a signature");

static tt_shake fail_in_openssl(const char *task)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    tt_error_set("OpenSSL cannot %s: %s%s", task, reason ? reason : "out of memory",
                 reason ? "; see openssl.cnf, or OPENSSL_CONF, at both ends" : "");
    ERR_clear_error();
    return TT_SHAKE_FAILED;
}

static bool hmac(const tt_secret *secret, const void *text, size_t bytes, unsigned char *signature)
{
    /* OpenSSL's clean-up at exit would free what threads that are still running use. */
    return OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL) &&
           HMAC(EVP_sha256(), secret->bytes, sizeof secret->bytes, text, bytes, signature, NULL);
}

/* Covers both introductions, so it is good for one connection; and the purpose, so that it cannot
 * be sent back as the answer to itself. */
static bool sign(const tt_handshake *shake, unsigned purpose, unsigned char *signature)
{
    struct {
        tt_introduction hello;
        tt_introduction challenge;
        uint64_t purpose;
        unsigned char greeting[TT_GREETING_BYTES];
    } text = {shake->hello, shake->challenge, htole64(purpose)};
    if (purpose == TT_FRAME_GREETING)
        memcpy(text.greeting, shake->greeting, sizeof text.greeting);
    return hmac(&shake->secret, &text, sizeof text, signature);
}

/* A new socket has room for all of a handshake. */
static tt_shake send_frame(tt_handshake *shake, const tt_frame *frame, tt_shake if_sent)
{
    unsigned char bytes[TT_FRAME_MAX_BYTES];
    struct iovec part = {bytes, tt_frame_encode(frame, bytes)};
    return tt_socket_write_short(shake->stream, part) ? if_sent : TT_SHAKE_DROPPED;
}

static tt_shake send_signed(tt_handshake *shake, tt_frame_kind kind, tt_shake if_sent)
{
    tt_frame frame = {kind};
    memcpy(frame.greeting, shake->greeting, sizeof frame.greeting);
    return sign(shake, kind, frame.signature) ? send_frame(shake, &frame, if_sent)
                                              : fail_in_openssl("sign");
}

static tt_shake introduce(tt_handshake *shake, tt_frame_kind kind, uint64_t service, bool tls)
{
    tt_introduction *own = kind == TT_FRAME_HELLO ? &shake->hello : &shake->challenge;
    *own = (tt_introduction){htole64(service), htole32(TUTTI_VERSION), htole32(tls)};
    if (tt_random_fill(own->nonce, sizeof own->nonce) != TUTTI_OK)
        return TT_SHAKE_FAILED;
    return send_frame(shake, &(tt_frame){kind, *own}, TT_SHAKE_WAITING);
}

tt_shake tt_handshake_call(tt_handshake *shake, tt_socket *stream, uint64_t service,
                           const tt_secret *secret, bool tls,
                           const unsigned char greeting[TT_GREETING_BYTES])
{
    *shake = (tt_handshake){stream, *secret, TT_FRAME_CHALLENGE};
    memcpy(shake->greeting, greeting, sizeof shake->greeting);
    return introduce(shake, TT_FRAME_HELLO, service, tls);
}

void tt_handshake_listen(tt_handshake *shake, tt_socket *stream)
{
    *shake = (tt_handshake){.stream = stream, .awaited = TT_FRAME_HELLO};
}

uint64_t tt_handshake_name(const tt_handshake *shake)
{
    return le64toh(shake->hello.service);
}

tt_shake tt_handshake_answer(tt_handshake *shake, const tt_secret *secret, bool tls)
{
    if (!secret)
        return send_frame(shake, &(tt_frame){TT_FRAME_UNKNOWN}, TT_SHAKE_UNKNOWN);
    shake->secret = *secret;
    shake->awaited = TT_FRAME_PROOF;
    return introduce(shake, TT_FRAME_CHALLENGE, tt_handshake_name(shake), tls);
}

static bool is_caller(const tt_handshake *shake)
{
    return shake->awaited == TT_FRAME_CHALLENGE || shake->awaited == TT_FRAME_COUNTERPROOF;
}

static tt_shake conclusion(const tt_handshake *shake)
{
    bool agree = shake->hello.version == shake->challenge.version &&
                 shake->hello.tls == shake->challenge.tls;
    return agree ? TT_SHAKE_DONE : TT_SHAKE_MISMATCH;
}

/* The greeting comes last, so only a service that has proved itself sees it, and a caller with
 * several connections under way commits to one. */
static tt_shake greet(tt_handshake *shake)
{
    return is_caller(shake) ? send_signed(shake, TT_FRAME_GREETING, conclusion(shake))
                            : TT_SHAKE_WAITING;
}

static tt_shake after_proofs(tt_handshake *shake)
{
    shake->proven = true;
    memcpy(shake->stream->binding, shake->hello.nonce, sizeof shake->hello.nonce);
    memcpy(shake->stream->binding + sizeof shake->hello.nonce, shake->challenge.nonce,
           sizeof shake->challenge.nonce);
    if (!shake->hello.tls || conclusion(shake) != TT_SHAKE_DONE)
        return greet(shake);
    unsigned char key[TT_TLS_KEY_BYTES];
    if (sign(shake, PURPOSE_TLS_KEY, key))
        shake->stream->tls = tt_tls_create(&shake->stream->socket, is_caller(shake), key);
    shake->negotiating = true;
    return shake->stream->tls ? TT_SHAKE_WAITING : fail_in_openssl("start TLS");
}

static tt_shake take_signed(tt_handshake *shake, const tt_frame *frame)
{
    if (frame->kind == TT_FRAME_GREETING)
        memcpy(shake->greeting, frame->greeting, sizeof shake->greeting);
    unsigned char expected[TT_SIGNATURE_BYTES];
    if (!sign(shake, frame->kind, expected))
        return fail_in_openssl("sign");
    if (CRYPTO_memcmp(expected, frame->signature, sizeof expected) != 0)
        return frame->kind == TT_FRAME_PROOF
                   ? send_frame(shake, &(tt_frame){TT_FRAME_DENIED}, TT_SHAKE_DENIED)
                   : TT_SHAKE_DENIED;
    if (frame->kind == TT_FRAME_GREETING)
        return conclusion(shake);
    if (frame->kind == TT_FRAME_PROOF) {
        shake->awaited = TT_FRAME_GREETING;
        tt_shake state = send_signed(shake, TT_FRAME_COUNTERPROOF, TT_SHAKE_WAITING);
        if (state != TT_SHAKE_WAITING)
            return state;
    }
    return after_proofs(shake);
}

static tt_shake take(tt_handshake *shake, const tt_frame *frame)
{
    if (frame->kind == TT_FRAME_UNKNOWN && shake->awaited == TT_FRAME_CHALLENGE)
        return TT_SHAKE_UNKNOWN;
    if (frame->kind == TT_FRAME_DENIED && shake->awaited == TT_FRAME_COUNTERPROOF)
        return TT_SHAKE_DENIED;
    if (frame->kind != shake->awaited)
        return TT_SHAKE_JUNK;
    switch (frame->kind) {
    case TT_FRAME_HELLO:
        shake->hello = frame->introduction;
        return TT_SHAKE_NAMED;
    case TT_FRAME_CHALLENGE:
        shake->challenge = frame->introduction;
        shake->awaited = TT_FRAME_COUNTERPROOF;
        return send_signed(shake, TT_FRAME_PROOF, TT_SHAKE_WAITING);
    default:
        return take_signed(shake, frame);
    }
}

/* Each of these takes one step, and sets `stuck` if that needs more bytes. */
static tt_shake negotiate(tt_handshake *shake, bool *stuck)
{
    int result = tt_tls_negotiate(shake->stream->tls);
    *stuck = result == 0;
    shake->negotiating = result == 0;
    tt_socket *socket = shake->stream;
    if (result > 0 && !tt_tls_export(socket->tls, socket->binding, sizeof socket->binding))
        return fail_in_openssl("export a key");
    if (result >= 0)
        return result == 0 ? TT_SHAKE_WAITING : greet(shake);
    if (ERR_peek_last_error() != 0)
        return fail_in_openssl("negotiate TLS 1.3");
    errno = EPROTO;
    return TT_SHAKE_DROPPED;
}

/* Never reads beyond a frame: what follows is the stream's. */
static tt_shake receive(tt_handshake *shake, bool *stuck)
{
    tt_frame frame;
    int missing = tt_frame_decode(shake->inbox, shake->received, &frame);
    if (missing < 0)
        return TT_SHAKE_JUNK;
    if (missing == 0) {
        shake->received = 0;
        return take(shake, &frame);
    }
    struct iovec part = {shake->inbox + shake->received, (size_t)missing};
    ssize_t got = tt_socket_read(shake->stream, &part, 1);
    if (got < 0)
        return TT_SHAKE_DROPPED;
    *stuck = got == 0;
    shake->received += (size_t)got;
    return TT_SHAKE_WAITING;
}

tt_shake tt_handshake_continue(tt_handshake *shake)
{
    tt_shake state = TT_SHAKE_WAITING;
    for (bool stuck = false; state == TT_SHAKE_WAITING && !stuck;)
        state = shake->negotiating ? negotiate(shake, &stuck) : receive(shake, &stuck);
    /* What OpenSSL keeps for this thread would be lost in a forked child. */
    int cause = errno;
    OPENSSL_thread_stop();
    errno = cause;
    return state;
}

bool tt_socket_sign(const tt_socket *socket, const tt_secret *secret, const void *text,
                    size_t bytes, unsigned char signature[TT_SIGNATURE_BYTES])
{
    /* A key of its own for each socket, so that a signature is good for nothing else. */
    tt_secret key = tt_secret_derive(secret, "socket", socket->binding, sizeof socket->binding);
    bool is_signed = hmac(&key, text, bytes, signature);
    if (!is_signed)
        fail_in_openssl("sign");
    OPENSSL_thread_stop();
    return is_signed;
}

bool tt_socket_verify(const tt_socket *socket, const tt_secret *secret, const void *text,
                      size_t bytes, const unsigned char signature[TT_SIGNATURE_BYTES])
{
    unsigned char expected[TT_SIGNATURE_BYTES];
    return tt_socket_sign(socket, secret, text, bytes, expected) &&
           CRYPTO_memcmp(expected, signature, sizeof expected) == 0;
}

void tt_handshake_describe_mismatch(const tt_handshake *shake, char *text, size_t capacity)
{
    const tt_introduction *other = is_caller(shake) ? &shake->challenge : &shake->hello;
    unsigned version = le32toh(other->version);
    if (version != TUTTI_VERSION)
        snprintf(text, capacity, "the library's version is %u.%u.%u at %s but %d.%d.%d here",
                 version / 10000, version / 100 % 100, version % 100, shake->stream->peer,
                 TUTTI_VERSION_MAJOR, TUTTI_VERSION_MINOR, TUTTI_VERSION_PATCH);
    else
        snprintf(text, capacity, "TUTTI_TLS is %d at %s but %d here", other->tls != 0,
                 shake->stream->peer, other->tls == 0);
}
