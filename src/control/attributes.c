#include "control/attributes.h"

#include <sched.h>
#include <stdio.h>

/* Bounded, since a forked child may have inherited half a write. */
#define READ_ATTEMPTS 1000

void tt_attributes_set_name(tt_attributes *self, const tt_name *name)
{
    tt_seqlock_write(self->name.words, name, sizeof *name);
}

tt_name tt_attributes_name(const tt_attributes *self)
{
    tt_name name;
    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
        if (tt_seqlock_read(self->name.words, &name, sizeof name))
            return name;
        sched_yield();
    }
    return (tt_name){""};
}

tt_prefix tt_attributes_prefix(const tt_attributes *self)
{
    tt_prefix prefix = {""};
    tt_name name = self ? tt_attributes_name(self) : (tt_name){""};
    if (name.text[0])
        snprintf(prefix.text, sizeof prefix.text, "communicator \"%s\": ", name.text);
    return prefix;
}
