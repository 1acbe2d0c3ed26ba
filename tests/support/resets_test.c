/* Both ends see a reset, and the listener goes on. */
#include <errno.h>
#include <netinet/in.h>
#include <unistd.h>

#include "support/check.h"
#include "support/resets.h"

int main(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, name, sizeof address) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, name, &(socklen_t){sizeof address}) == 0);
    for (int round = 0; round < 2; round++) {
        int ends[2] = {socket(AF_INET, SOCK_STREAM, 0)};
        CHECK(connect(ends[0], name, sizeof address) == 0);
        ends[1] = accept(listener, NULL, NULL);
        uint64_t random = 1;
        CHECK(resets_some(&random, 0) == 0 && !resets_one(listener));
        CHECK(resets_all() >= 1);
        for (int i = 0; i < 2; i++) {
            CHECK(read(ends[i], &(char){0}, 1) == -1 && errno == ECONNRESET);
            close(ends[i]);
        }
    }
    return 0;
}
