/* Queries about this machine: its instruction sets, interfaces, fabrics, secret and jobs. */
#include "api/call.h"
#include "net/interface.h"
#include "net/ip.h"
#include "net/key.h"
#include "reduce/reduce.h"
#include "stats/status.h"
#include "transport/fabric/fabric.h"

static tutti_status list_instruction_sets(tutti_resource_fn *visit, void *context)
{
    const tt_arithmetic *arithmetic;
    for (int isa = TT_ISA_COUNT - 1; isa > TT_ISA_AUTO; isa--)
        if (tt_arithmetic_select((tt_isa)isa, &arithmetic) == TUTTI_OK)
            visit(context, arithmetic->name, "");
    return TUTTI_OK;
}

static tutti_status list_interfaces(tutti_resource_fn *visit, void *context)
{
    tt_interfaces found;
    TT_TRY(tt_interfaces_select(false, NULL, &found));
    char address[INET6_ADDRSTRLEN];
    for (int i = 0; i < found.count; i++)
        visit(context, found.items[i].name, tt_ip_describe(&found.items[i].address, address));
    return TUTTI_OK;
}

static tutti_status list_secret(tutti_resource_fn *visit, void *context)
{
    if (tt_secret_from_environment(&(tt_secret){{0}})) {
        visit(context, "TUTTI_SECRET", "");
        return TUTTI_OK;
    }
    char path[PATH_MAX];
    TT_TRY(tt_key_path(path));
    TT_TRY(tt_key_check(path));
    visit(context, "key", path);
    return TUTTI_OK;
}

tutti_status tutti_inventory(tutti_resource kind, tutti_resource_fn *visit, void *context)
{
    TT_REQUIRE(visit);
    switch (kind) {
    case TUTTI_RESOURCE_INSTRUCTIONS:
        return list_instruction_sets(visit, context);
    case TUTTI_RESOURCE_INTERFACES:
        return list_interfaces(visit, context);
    case TUTTI_RESOURCE_FABRICS:
        return tt_fabric_list(visit, context);
    case TUTTI_RESOURCE_SECRET:
        return list_secret(visit, context);
    }
    return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_inventory: %d is no kind of resource", (int)kind);
}

tutti_status tutti_survey(tutti_sighting_fn *visit, void *context)
{
    TT_REQUIRE(visit);
    return tt_status_collect(visit, context);
}
