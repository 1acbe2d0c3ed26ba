/* TUTTI_TLS=1 under a system's openssl.cnf: it works, or all ranks give OpenSSL's reason. */
#include <stdlib.h>

#include "support/host_jobs.h"

typedef struct {
    const char *lines[2]; /* for each rank */
    bool works;
} variant;

static const variant variants[] = {
    {{"MaxProtocol = TLSv1.2", "MaxProtocol = TLSv1.2"}, true},
    {{"Protocol = -TLSv1.3", "Ciphersuites = TLS_AES_256_GCM_SHA384"}, true},
    {{"VerifyMode = Require", "VerifyMode = Require"}, true},
    {{"CipherString = DEFAULT@SECLEVEL=3", "RecordPadding = 16384"}, true},
    {{"Groups = P-256", "Groups = X25519:P-256"}, true},
    {{"Groups = P-256", "Groups = X25519"}, false},
};

static void use_configuration(int rank, const char *line)
{
    const char *path = rank ? "/tmp/1.cnf" : "/tmp/0.cnf";
    FILE *file = fopen(path, "we");
    CHECK(file);
    fprintf(file, "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\n%s\n", line);
    CHECK(fclose(file) == 0);
    set_setting("OPENSSL_CONF", path);
}

static void start_under(const rank_context *self)
{
    const variant *chosen = &variants[job_argument(self)];
    use_configuration(self->rank, chosen->lines[self->rank]);
    if (chosen->works) {
        job_finish(job_join_by_name(self->rank, self->rank, 2, hosts_address(0)));
        return;
    }
    hosts_enter(self->rank);
    job_set_place(self->rank, 2, hosts_address(0));
    tutti_comm *comm;
    CHECK_STATUS(tutti_init(&comm, NULL), TUTTI_ERR_SYSTEM);
    CHECK_CONTAINS(tutti_last_error(), "OpenSSL cannot negotiate TLS 1.3: ");
    CHECK_OK(tutti_destroy(comm));
}

int main(void)
{
    hosts_create(2);
    hosts_shell(0, "mount -t tmpfs none /tmp");
    set_setting("XDG_CONFIG_HOME", "/tmp");
    set_setting("TUTTI_TLS", "1");
    set_setting("TUTTI_TIMEOUT", "60");
    for (size_t i = 0; i < COUNT_OF(variants); i++)
        RUN_JOB(start_under, 2, .argument = (long)i);
    return 0;
}
