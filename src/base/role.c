/*
 * role.c
 *		Running code as a pipeline's owner, or as the extension's.
 *
 * Whatever a user wrote (handlers, expressions, casts, defaults, triggers) runs
 * in an owner's scope.  Only flow's own SQL runs in the extension's.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "base/role.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/syscache.h"

static FlowRoleScope
enter_role(Oid role, int restrictions, const char *search_path)
{
	FlowRoleScope scope;

	GetUserIdAndSecContext(&scope.user, &scope.security_context);
	SetUserIdAndSecContext(role,
						   scope.security_context | SECURITY_LOCAL_USERID_CHANGE | restrictions);
	scope.guc_level = NewGUCNestLevel();
	flow_set_in_scope("search_path", search_path);
	return scope;
}

/*
 * On another role's behalf the code is restricted, so that it leaves nothing
 * behind, such as a deferred trigger, that would later run as that role.
 */
FlowRoleScope
flow_role_enter_owner(Oid owner, const char *search_path)
{
	FlowRoleScope scope =
		enter_role(owner, owner == GetUserId() ? 0 : SECURITY_RESTRICTED_OPERATION, search_path);

	flow_set_in_scope("TimeZone", "UTC");
	return scope;
}

/* The extension's owner owns its functions, and those have a catalog cache. */
FlowRoleScope
flow_role_enter_extension(void)
{
	oidvector *no_arguments = buildoidvector(NULL, 0);
	HeapTuple tuple =
		SearchSysCache3(PROCNAMEARGSNSP, CStringGetDatum("capture"), PointerGetDatum(no_arguments),
						ObjectIdGetDatum(get_namespace_oid("flow", true)));
	FlowRoleScope scope;
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("extension \"flow\" does not exist"));
	owner = ((Form_pg_proc) GETSTRUCT(tuple))->proowner;
	ReleaseSysCache(tuple);
	pfree(no_arguments);

	scope = enter_role(owner, 0, "pg_catalog, pg_temp");

	/* Estimates for functions over a spec are high enough to start the compiler. */
	flow_set_in_scope("jit", "off");
	return scope;
}

/* Also undoes every SET made in the scope. */
void
flow_role_leave(FlowRoleScope scope)
{
	AtEOXact_GUC(false, scope.guc_level);
	SetUserIdAndSecContext(scope.user, scope.security_context);
}

/* Changes a setting until the current GUC nest level ends. */
void
flow_set_in_scope(const char *setting, const char *value)
{
	if (strcmp(GetConfigOption(setting, false, false), value) != 0)
		set_config_option(setting, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
						  false);
}

/* As SET LOCAL. */
void
flow_set_for_transaction(const char *setting, const char *value)
{
	set_config_option(setting, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}
