/*
 * unseen.h
 *		Refusing the commands that would change a source's rows and fire no trigger.
 */
#ifndef FLOW_UNSEEN_H
#define FLOW_UNSEEN_H

#include "nodes/pg_list.h"

extern void flow_unseen_install(void);
extern List **flow_unseen_begin(Node *command, List **removed);
extern void flow_unseen_end(List **outer);
extern void flow_unseen_check(Node *command, List *removed);

#endif /* FLOW_UNSEEN_H */
