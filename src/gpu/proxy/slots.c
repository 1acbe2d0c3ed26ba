#include "gpu/proxy/slots.h"

#include <stdlib.h>

struct tt_proxy_slot_array {
    struct tt_proxy_slot_array *next;
    tt_proxy_slot slots[];
};

tutti_status tt_proxy_slots_add(tt_proxy_slots *slots, tt_proxy_slot first, size_t count)
{
    struct tt_proxy_slot_array *array = malloc(sizeof *array + count * sizeof *array->slots);
    if (!array)
        return TT_FAIL_SYSTEM("cannot allocate a list of %zu slots", count);
    array->next = slots->arrays;
    slots->arrays = array;
    slots->counts[first.kind] += count;
    for (size_t i = count; i-- > 0;) {
        size_t offset = i * tt_proxy_slot_bytes(first.kind);
        array->slots[i] = (tt_proxy_slot){slots->spare[first.kind], first.for_host + offset,
                                          first.on_gpu + offset, first.kind};
        slots->spare[first.kind] = &array->slots[i];
    }
    return TUTTI_OK;
}

void tt_proxy_slots_free(tt_proxy_slots *slots)
{
    for (struct tt_proxy_slot_array *array; (array = slots->arrays); free(array))
        slots->arrays = array->next;
    *slots = (tt_proxy_slots){0};
}

bool tt_proxy_slots_are_all_spare(const tt_proxy_slots *slots)
{
    size_t lent = 0;
    for (tt_proxy_slot_kind kind = 0; kind < TT_PROXY_SLOT_KINDS; kind++) {
        lent += slots->counts[kind];
        for (const tt_proxy_slot *slot = slots->spare[kind]; slot; slot = slot->next_spare)
            lent--;
    }
    return lent == 0;
}

tt_proxy_slot *tt_proxy_slots_take(tt_proxy_slots *slots, size_t bytes, bool prefers_gpu)
{
    tt_proxy_slot_kind kind = TT_PROXY_SHORT_SLOT;
    if (bytes > TT_PROXY_SHORT_BYTES && prefers_gpu)
        kind = TT_PROXY_GPU_SLOT;
    else if (bytes > TT_PROXY_SHORT_BYTES)
        kind = TT_PROXY_LONG_SLOT;
    /* The larger pool was sized for the widest step, which must not hold the other's slots too. */
    bool falls_back = kind == TT_PROXY_GPU_SLOT ||
                      slots->counts[TT_PROXY_LONG_SLOT] > slots->counts[kind] + slots->set_aside;
    tt_proxy_slot **spare =
        &slots->spare[!slots->spare[kind] && falls_back ? TT_PROXY_LONG_SLOT : kind];
    tt_proxy_slot *slot = *spare;
    if (slot)
        *spare = slot->next_spare;
    return slot;
}

void tt_proxy_slots_return(tt_proxy_slots *slots, tt_proxy_slot **held)
{
    tt_proxy_slot *slot = *held;
    slot->next_spare = slots->spare[slot->kind];
    slots->spare[slot->kind] = slot;
    *held = NULL;
}
