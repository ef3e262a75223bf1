/*
 * module.c
 *		Loading the library.
 */
#include "postgres.h"

#include "base/settings.h"
#include "base/signal.h"
#include "io/capture.h"
#include "io/inbox.h"
#include "miscadmin.h"
#include "ops/stage.h"
#include "run/launcher.h"
#include "run/utility.h"
#include "store/guard.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	if (!process_shared_preload_libraries_in_progress)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("flow must be loaded when the server starts"),
				errhint("Add flow to shared_preload_libraries in postgresql.conf, and restart "
						"the server."));

	flow_define_settings();
	flow_shmem_install();
	flow_signal_install();
	flow_guard_install();
	flow_epoch_install();
	flow_call_install();
	flow_inbox_install();
	flow_capture_install();
	flow_utility_install();
	flow_launcher_register();
}
