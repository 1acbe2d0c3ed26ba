/* Picks a communicator's network transport. tt_remote_address notices if ranks pick differently. */
#include <glob.h>
#include <string.h>

#include "base/system.h"
#include "transport/fabric/fabric.h"

static bool says(const char *folder, const char *file, const char *word)
{
    char text[64];
    return tt_file_read(text, sizeof text, "%s/%s", folder, file) && strstr(text, word);
}

/* RoCE does not count: many Ethernet NICs offer it on switches that were never set up for it. */
bool tt_transport_sees_rdma(void)
{
    glob_t ports = {0};
    bool sees = glob("/sys/class/cxi/*", 0, NULL, &ports) == 0;
    globfree(&ports);
    ports = (glob_t){0};
    glob("/sys/class/infiniband/*/ports/*", 0, NULL, &ports);
    for (size_t i = 0; i < ports.gl_pathc && !sees; i++)
        sees = says(ports.gl_pathv[i], "state", "ACTIVE") &&
               !says(ports.gl_pathv[i], "link_layer", "Ethernet");
    globfree(&ports);
    return sees;
}

static bool wants_fabric(const tt_network_options *options)
{
    const tt_settings *settings = options->settings;
    if (settings->transport != TT_TRANSPORT_AUTO)
        return settings->transport == TT_TRANSPORT_FABRIC;
    if (settings->network != TT_NETWORK_AUTO)
        return settings->network == TT_NETWORK_FABRIC;
    return !settings->tls && options->team->all_see_rdma && tt_fabric_has_rdma(options);
}

tutti_status tt_network_select(const tt_network_options *options, const tt_network_ops **type)
{
    *type = &tt_network_tcp;
    if (!wants_fabric(options))
        return TUTTI_OK;
    if (options->settings->tls)
        return TT_FAIL(
            TUTTI_ERR_UNSUPPORTED,
            "TUTTI_TLS=1 cannot encrypt what travels over libfabric; unset it, or choose "
            "tcp in place of fabric");
    return tt_fabric_network(type);
}
