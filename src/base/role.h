/*
 * role.h
 *		Running code as a pipeline's owner, or as the extension's.
 */
#ifndef FLOW_ROLE_H
#define FLOW_ROLE_H

/* What flow_role_leave() restores.  An error needs no call: the abort does it. */
typedef struct FlowRoleScope
{
	Oid user;
	int security_context;
	int guc_level;
} FlowRoleScope;

extern FlowRoleScope flow_role_enter_owner(Oid owner, const char *search_path);
extern FlowRoleScope flow_role_enter_extension(void);
extern void flow_role_leave(FlowRoleScope scope);
extern void flow_set_in_scope(const char *setting, const char *value);
extern void flow_set_for_transaction(const char *setting, const char *value);

#endif /* FLOW_ROLE_H */
