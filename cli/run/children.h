/* Leaves no descendant behind, even one that changed its process group or session. */
#ifndef CLI_RUN_CHILDREN_H
#define CLI_RUN_CHILDREN_H

/* From now on, a descendant whose parent ends becomes this process's child. */
void children_adopt_orphans(void);

/* Ends and reaps all descendants. SIGKILL comes `grace` seconds after SIGTERM, or at once for 0. */
void children_end_all(double grace);

#endif
