/* The deprecated SHA-256 functions need no provider, whose loading would take longer than starting
 * a job on one machine. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "net/secret.h"

#include <ctype.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

tutti_status tt_secret_random(tt_secret *secret)
{
    return tt_random_fill(secret->bytes, sizeof secret->bytes);
}

/* The one-step derivation of NIST SP 800-56C: a hash of a counter, the key and the rest. */
tt_secret tt_secret_derive(const tt_secret *from, const char *label, const void *context,
                           size_t context_bytes)
{
    static const unsigned char counter[4] = {0, 0, 0, 1};
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256_CTX hash;
    SHA256_Init(&hash);
    SHA256_Update(&hash, counter, sizeof counter);
    SHA256_Update(&hash, from->bytes, sizeof from->bytes);
    SHA256_Update(&hash, label, strlen(label) + 1);
    SHA256_Update(&hash, context, context_bytes);
    SHA256_Final(digest, &hash);
    tt_secret derived;
    memcpy(derived.bytes, digest, sizeof derived.bytes);
    return derived;
}

uint64_t tt_secret_digest(const tt_secret *from, const char *label, const void *context,
                          size_t context_bytes)
{
    uint64_t digest;
    memcpy(&digest, tt_secret_derive(from, label, context, context_bytes).bytes, sizeof digest);
    return digest;
}

tt_secret tt_secret_bind(const tt_secret *job, const tt_secret *user)
{
    return tt_secret_derive(user, "job", job, sizeof *job);
}

size_t tt_secret_trim(const char **text)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (strncmp(*text, byte_order_mark, strlen(byte_order_mark)) == 0)
        *text += strlen(byte_order_mark);
    while (isspace((unsigned char)**text))
        ++*text;
    size_t length = strlen(*text);
    while (length > 0 && isspace((unsigned char)(*text)[length - 1]))
        length--;
    return length;
}

tt_secret tt_secret_from_text(const char *text)
{
    size_t length = tt_secret_trim(&text);
    return tt_secret_derive(&(tt_secret){{0}}, "text", text, length);
}

bool tt_secret_from_environment(tt_secret *secret)
{
    const char *text = getenv("TUTTI_SECRET");
    if (!text || tt_secret_trim(&text) == 0)
        return false;
    *secret = tt_secret_from_text(text);
    return true;
}
