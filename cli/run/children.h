/* Leaves no descendant behind, even one that changed its process group or session. */
#ifndef CLI_RUN_CHILDREN_H
#define CLI_RUN_CHILDREN_H

/* From now on, a descendant whose parent ends becomes this process's child. */
void children_adopt_orphans(void);

/* Ends and reaps all descendants. With a grace, in seconds, SIGTERM comes before SIGKILL. */
void children_end_all(double grace);

#endif
