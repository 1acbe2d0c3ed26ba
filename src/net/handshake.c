#include "net/handshake.h"

#include <endian.h>
#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "net/socket_internal.h"

/* The signature for this purpose is the TLS key, and is never sent. */
#define PURPOSE_TLS_KEY 0xff

#ifdef TT_BUNDLED_OPENSSL
/* A system's configuration is meant for its own OpenSSL. And the default path is one of the machine
 * that built this, where anyone might put a file that loads code. */
#define CONFIG_OPTION OPENSSL_INIT_NO_LOAD_CONFIG
#define CONFIG_HINT "at an end that uses its system's OpenSSL"
#else
#define CONFIG_OPTION 0
#define CONFIG_HINT "at both ends"
#endif

_Static_assert(TT_TLS_KEY_BYTES == TT_SIGNATURE_BYTES, "the key is a signature");

static tt_handshake_state fail_in_openssl(const char *task)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    tt_error_set("OpenSSL cannot %s: %s%s", task, reason ? reason : "out of memory",
                 reason ? "; see openssl.cnf, or OPENSSL_CONF, " CONFIG_HINT : "");
    ERR_clear_error();
    return TT_HANDSHAKE_FAILED;
}

static bool hmac(const tt_secret *secret, const void *text, size_t bytes, unsigned char *signature)
{
    /* OpenSSL's clean-up at exit would free what threads that are still running use. */
    return OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT | CONFIG_OPTION, NULL) &&
           HMAC(EVP_sha256(), secret->bytes, sizeof secret->bytes, text, bytes, signature, NULL);
}

/* The signature covers both hellos, so it cannot be replayed, and its purpose, so it cannot be
 * reflected. */
static bool sign(const tt_handshake *handshake, unsigned purpose, unsigned char *signature)
{
    struct {
        tt_auth_hello hello;
        tt_auth_hello challenge;
        uint64_t purpose;
        unsigned char greeting[TT_GREETING_BYTES];
    } text = {handshake->hello, handshake->challenge, htole64(purpose)};
    if (purpose == TT_AUTH_GREETING)
        memcpy(text.greeting, handshake->greeting, sizeof text.greeting);
    return hmac(&handshake->secret, &text, sizeof text, signature);
}

/* A new socket has room for all of a handshake. */
static tt_handshake_state send_message(tt_handshake *handshake, const tt_auth_message *message,
                                       tt_handshake_state if_sent)
{
    unsigned char bytes[TT_AUTH_MAX_BYTES];
    struct iovec part = {bytes, tt_auth_encode(message, bytes)};
    return tt_socket_write_short(handshake->socket, part) ? if_sent : TT_HANDSHAKE_DROPPED;
}

static tt_handshake_state send_signed(tt_handshake *handshake, tt_auth_type type,
                                      tt_handshake_state if_sent)
{
    tt_auth_message message = {type};
    memcpy(message.greeting, handshake->greeting, sizeof message.greeting);
    return sign(handshake, type, message.signature) ? send_message(handshake, &message, if_sent)
                                                    : fail_in_openssl("sign");
}

static tt_handshake_state send_hello(tt_handshake *handshake, tt_auth_type type, uint64_t service,
                                     bool tls)
{
    tt_auth_hello *own = type == TT_AUTH_HELLO ? &handshake->hello : &handshake->challenge;
    *own = (tt_auth_hello){htole64(service), htole32(TUTTI_VERSION), htole32(tls)};
    if (tt_random_fill(own->nonce, sizeof own->nonce) != TUTTI_OK)
        return TT_HANDSHAKE_FAILED;
    return send_message(handshake, &(tt_auth_message){type, *own}, TT_HANDSHAKE_WAITING);
}

tt_handshake_state tt_handshake_connect(tt_handshake *handshake, tt_socket *socket,
                                        uint64_t service, const tt_secret *secret, bool tls,
                                        const unsigned char greeting[TT_GREETING_BYTES])
{
    *handshake = (tt_handshake){socket, *secret, TT_AUTH_CHALLENGE};
    memcpy(handshake->greeting, greeting, sizeof handshake->greeting);
    return send_hello(handshake, TT_AUTH_HELLO, service, tls);
}

void tt_handshake_accept(tt_handshake *handshake, tt_socket *socket)
{
    *handshake = (tt_handshake){.socket = socket, .awaited = TT_AUTH_HELLO};
}

uint64_t tt_handshake_name(const tt_handshake *handshake)
{
    return le64toh(handshake->hello.service);
}

tt_handshake_state tt_handshake_answer(tt_handshake *handshake, const tt_secret *secret, bool tls)
{
    if (!secret)
        return send_message(handshake, &(tt_auth_message){TT_AUTH_UNKNOWN}, TT_HANDSHAKE_UNKNOWN);
    handshake->secret = *secret;
    handshake->awaited = TT_AUTH_CLIENT_PROOF;
    return send_hello(handshake, TT_AUTH_CHALLENGE, tt_handshake_name(handshake), tls);
}

static bool is_client(const tt_handshake *handshake)
{
    return handshake->awaited == TT_AUTH_CHALLENGE || handshake->awaited == TT_AUTH_SERVICE_PROOF;
}

static tt_handshake_state final_state(const tt_handshake *handshake)
{
    bool agree = handshake->hello.version == handshake->challenge.version &&
                 handshake->hello.tls == handshake->challenge.tls;
    return agree ? TT_HANDSHAKE_DONE : TT_HANDSHAKE_MISMATCH;
}

/* The greeting comes last, so only a service that has proved itself sees it, and a client with
 * several connections under way commits to one. */
static tt_handshake_state greet(tt_handshake *handshake)
{
    return is_client(handshake) ? send_signed(handshake, TT_AUTH_GREETING, final_state(handshake))
                                : TT_HANDSHAKE_WAITING;
}

static tt_handshake_state after_proofs(tt_handshake *handshake)
{
    handshake->proven = true;
    memcpy(handshake->socket->binding, handshake->hello.nonce, sizeof handshake->hello.nonce);
    memcpy(handshake->socket->binding + sizeof handshake->hello.nonce, handshake->challenge.nonce,
           sizeof handshake->challenge.nonce);
    if (!handshake->hello.tls || final_state(handshake) != TT_HANDSHAKE_DONE)
        return greet(handshake);
    unsigned char key[TT_TLS_KEY_BYTES];
    if (sign(handshake, PURPOSE_TLS_KEY, key))
        handshake->socket->tls =
            tt_tls_create(&handshake->socket->descriptor, is_client(handshake), key);
    handshake->negotiating = true;
    return handshake->socket->tls ? TT_HANDSHAKE_WAITING : fail_in_openssl("start TLS");
}

static tt_handshake_state on_signed(tt_handshake *handshake, const tt_auth_message *message)
{
    if (message->type == TT_AUTH_GREETING)
        memcpy(handshake->greeting, message->greeting, sizeof handshake->greeting);
    unsigned char expected[TT_SIGNATURE_BYTES];
    if (!sign(handshake, message->type, expected))
        return fail_in_openssl("sign");
    if (CRYPTO_memcmp(expected, message->signature, sizeof expected) != 0)
        return message->type == TT_AUTH_CLIENT_PROOF
                   ? send_message(handshake, &(tt_auth_message){TT_AUTH_DENIED},
                                  TT_HANDSHAKE_DENIED)
                   : TT_HANDSHAKE_DENIED;
    if (message->type == TT_AUTH_GREETING)
        return final_state(handshake);
    if (message->type == TT_AUTH_CLIENT_PROOF) {
        handshake->awaited = TT_AUTH_GREETING;
        tt_handshake_state state =
            send_signed(handshake, TT_AUTH_SERVICE_PROOF, TT_HANDSHAKE_WAITING);
        if (state != TT_HANDSHAKE_WAITING)
            return state;
    }
    return after_proofs(handshake);
}

static tt_handshake_state on_message(tt_handshake *handshake, const tt_auth_message *message)
{
    if (message->type == TT_AUTH_UNKNOWN && handshake->awaited == TT_AUTH_CHALLENGE)
        return TT_HANDSHAKE_UNKNOWN;
    if (message->type == TT_AUTH_DENIED && handshake->awaited == TT_AUTH_SERVICE_PROOF)
        return TT_HANDSHAKE_DENIED;
    if (message->type != handshake->awaited)
        return TT_HANDSHAKE_MALFORMED;
    switch (message->type) {
    case TT_AUTH_HELLO:
        handshake->hello = message->hello;
        return TT_HANDSHAKE_NAMED;
    case TT_AUTH_CHALLENGE:
        handshake->challenge = message->hello;
        handshake->awaited = TT_AUTH_SERVICE_PROOF;
        return send_signed(handshake, TT_AUTH_CLIENT_PROOF, TT_HANDSHAKE_WAITING);
    default:
        return on_signed(handshake, message);
    }
}

/* Each of these takes one step, and sets `needs_bytes` if that needs more bytes. */
static tt_handshake_state negotiate(tt_handshake *handshake, bool *needs_bytes)
{
    int result = tt_tls_negotiate(handshake->socket->tls);
    *needs_bytes = result == 0;
    handshake->negotiating = result == 0;
    tt_socket *socket = handshake->socket;
    if (result > 0 && !tt_tls_export(socket->tls, socket->binding, sizeof socket->binding))
        return fail_in_openssl("export a key");
    if (result >= 0)
        return result == 0 ? TT_HANDSHAKE_WAITING : greet(handshake);
    if (ERR_peek_last_error() != 0)
        return fail_in_openssl("negotiate TLS 1.3");
    errno = EPROTO;
    return TT_HANDSHAKE_DROPPED;
}

/* Never reads beyond a message, since the bytes that follow belong to the socket's owner. */
static tt_handshake_state receive(tt_handshake *handshake, bool *needs_bytes)
{
    tt_auth_message message;
    int missing = tt_auth_decode(handshake->input, handshake->received, &message);
    if (missing < 0)
        return TT_HANDSHAKE_MALFORMED;
    if (missing == 0) {
        handshake->received = 0;
        return on_message(handshake, &message);
    }
    struct iovec part = {handshake->input + handshake->received, (size_t)missing};
    ssize_t got = tt_socket_read(handshake->socket, &part, 1);
    if (got < 0)
        return TT_HANDSHAKE_DROPPED;
    *needs_bytes = got == 0;
    handshake->received += (size_t)got;
    return TT_HANDSHAKE_WAITING;
}

tt_handshake_state tt_handshake_continue(tt_handshake *handshake)
{
    tt_handshake_state state = TT_HANDSHAKE_WAITING;
    for (bool needs_bytes = false; state == TT_HANDSHAKE_WAITING && !needs_bytes;)
        state = handshake->negotiating ? negotiate(handshake, &needs_bytes)
                                       : receive(handshake, &needs_bytes);
    /* Frees OpenSSL's per-thread state, which a forked child would leak. */
    int cause = errno;
    OPENSSL_thread_stop();
    errno = cause;
    return state;
}

tt_secret tt_socket_derive_secret(const tt_socket *socket, const tt_secret *secret,
                                  const char *label)
{
    return tt_secret_derive(secret, label, socket->binding, sizeof socket->binding);
}

void tt_socket_inherit_binding(tt_socket *socket, const tt_socket *old)
{
    memcpy(socket->binding, old->binding, sizeof socket->binding);
}

bool tt_socket_sign(const tt_socket *socket, const tt_secret *secret, const void *text,
                    size_t bytes, unsigned char signature[TT_SIGNATURE_BYTES])
{
    /* A key of its own for each socket, so that a signature is good for nothing else. */
    tt_secret key = tt_socket_derive_secret(socket, secret, "socket");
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

void tt_handshake_describe_mismatch(const tt_handshake *handshake, char *text, size_t capacity)
{
    const tt_auth_hello *other = is_client(handshake) ? &handshake->challenge : &handshake->hello;
    unsigned version = le32toh(other->version);
    if (version != TUTTI_VERSION)
        snprintf(text, capacity, "the library's version is %u.%u.%u at %s but %d.%d.%d here",
                 version / 10000, version / 100 % 100, version % 100, handshake->socket->peer,
                 TUTTI_VERSION_MAJOR, TUTTI_VERSION_MINOR, TUTTI_VERSION_PATCH);
    else
        snprintf(text, capacity, "TUTTI_TLS is %d at %s but %d here", other->tls != 0,
                 handshake->socket->peer, other->tls == 0);
}
