/* Secrets, contacts and TUTTI_IFACE's language. */
#include <stdlib.h>

#include "net/blocking.h"
#include "net/filter.h"
#include "net/ip.h"

static bool same(tt_secret a, tt_secret b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

static void secrets(void)
{
    /* printf '\0\0\0\1%s\0%s\0%s' "a test's secret" label context | sha256sum */
    tt_secret derived = tt_secret_derive(&test_secret, "label", "context", 7);
    CHECK(memcmp(derived.bytes, "\x48\x34\x39\xb1\xf6\x27\xd8\xec", 8) == 0);
    CHECK(!same(derived, tt_secret_derive(&test_secret, "labelc", "ontext", 6)));
    CHECK(!same(derived, tt_secret_derive(&derived, "label", "context", 7)));

    tt_secret a, b;
    CHECK_OK(tt_secret_random(&a));
    CHECK_OK(tt_secret_random(&b));
    CHECK(!same(a, b));
    CHECK(unsetenv("TUTTI_SECRET") == 0 && !tt_secret_from_environment(&a));
    CHECK(setenv("TUTTI_SECRET", " \n", 1) == 0 && !tt_secret_from_environment(&a));
    CHECK(setenv("TUTTI_SECRET", " two words\n", 1) == 0 && tt_secret_from_environment(&a));
    CHECK(same(a, tt_secret_from_text("two words")) && !same(a, tt_secret_from_text("two Words")));
}

static tt_ip ip_of(const char *text)
{
    tt_ip ip;
    CHECK(tt_ip_parse(text, &ip));
    return ip;
}

static void check_packed(const tt_contact *contact, size_t capacity, const char *expected)
{
    unsigned char *bytes = malloc(capacity);
    CHECK(bytes);
    tt_contact_pack(contact, bytes, capacity);
    tt_contact copy;
    CHECK(tt_contact_unpack(bytes, capacity, &copy));
    CHECK(copy.service == contact->service && copy.netns == contact->netns);
    char text[TT_CONTACT_TEXT_BYTES];
    if (strcmp(tt_contact_describe(&copy, text), expected) != 0)
        FAIL("%zu bytes hold %s", capacity, text);
    CHECK(!tt_contact_unpack(bytes, TT_CONTACT_HEADER_BYTES + 3, &copy));
    free(bytes);
}

static void contacts(void)
{
    tt_contact contact = {
        0x1122334455667788,
        99,
        4100,
        4,
        {ip_of("10.0.0.2"), ip_of("fd00::2"), ip_of("fe80::1"), ip_of("127.0.0.1")}};
    check_packed(&contact, 56, "10.0.0.2, fd00::2, fe80::1, 127.0.0.1 port 4100");
    check_packed(&contact, 40, "10.0.0.2, fd00::2, 127.0.0.1 port 4100");
    check_packed(&contact, TT_CONTACT_MIN_BYTES, "10.0.0.2, 127.0.0.1 port 4100");

    char text[TT_CONTACT_TEXT_BYTES];
    CHECK_OK(tt_contact_resolve("[::1]", 80, 7, &contact));
    CHECK(strcmp(tt_contact_describe(&contact, text), "::1 port 80") == 0 && contact.service == 7);
    CHECK_STATUS(tt_contact_resolve("127.0.0.1", 65536, 7, &contact), TUTTI_ERR_ARGUMENT);
}

static void filters(void)
{
    static const char *const interfaces[][2] = {
        {"lo", "127.0.0.1"},  {"eth1", "10.1.2.3"},      {"eth10", "10.1.130.3"},
        {"ib0", "fd00:1::5"}, {"docker0", "172.17.0.1"}, {"local0", "192.168.0.9"}};
    static const char *const cases[][2] = {
        {"", "111111"},
        {"lo", "100000"},
        {"eth", "011000"},
        {"eth1", "011000"},
        {"=eth1", "010000"},
        {"=eth1,ib", "010000"},
        {"=eth1,ib*", "010100"},
        {" ETH , ib ", "011100"},
        {"^docker,lo", "011101"},
        {"^=eth1,docker", "101111"},
        {"eth,^eth10", "010000"},
        {"10.1.0.0/17", "010000"},
        {"10.1.130.3", "001000"},
        {"0.0.0.0/0", "111011"},
        {"::/0", "000100"},
        {"fd00::/15,lo", "100100"},
        {"^172.16.0.0/12", "111101"},
    };
    tt_filter filter;
    for (size_t i = 0; i < TT_COUNT_OF(cases); i++) {
        CHECK_OK(tt_filter_parse(cases[i][0], &filter));
        for (size_t at = 0; at < TT_COUNT_OF(interfaces); at++) {
            tt_ip address = ip_of(interfaces[at][1]);
            if (tt_filter_matches(&filter, interfaces[at][0], &address) != (cases[i][1][at] == '1'))
                FAIL("\"%s\" is wrong about %s", cases[i][0], interfaces[at][0]);
        }
    }
    static const char *const bad[] = {"10.0.0.0/33", "10.0.0/8",   "10.0.0.0/",
                                      "10.0.0.0/-1", "fd00::/129", "eth0/24",
                                      "e*0",         "eth^eth1",   "a-name-too-long-for-one"};
    for (size_t i = 0; i < TT_COUNT_OF(bad); i++) {
        CHECK_STATUS(tt_filter_parse(bad[i], &filter), TUTTI_ERR_ARGUMENT);
        CHECK_CONTAINS(tutti_last_error(), bad[i]);
    }
}

int main(void)
{
    secrets();
    contacts();
    filters();
    return 0;
}
