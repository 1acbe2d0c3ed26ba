#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[TT_ERROR_BYTES];

const char *tutti_last_error(void)
{
    return last_error;
}

void tt_error_set(const char *format, ...)
{
    char text[TT_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(last_error, text, strlen(text) + 1);
}

static const char *remedy(int code)
{
    switch (code) {
    case EMFILE:
    case ETOOMANYREFS:
        return "; raise the descriptor limit (ulimit -n)";
    case ENFILE:
        return "; raise the system's descriptor limit (fs.file-max)";
    case ENOMEM:
        return "; free some memory, or raise its limit (ulimit -v)";
    case EAGAIN:
        return "; raise the limit on threads (ulimit -u) or on memory (ulimit -v)";
    case EFBIG:
        return "; raise the file size limit (ulimit -f)";
    default:
        return "";
    }
}

void tt_error_set_system(const char *format, ...)
{
    int code = errno;
    char text[TT_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    char meaning[128];
    tt_error_set("%s: %s%s", text, strerror_r(code, meaning, sizeof meaning), remedy(code));
}
