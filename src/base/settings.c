/*
 * settings.c
 *		Server settings.
 */
#include "postgres.h"

#include <limits.h>

#include "base/settings.h"
#include "utils/guc.h"

bool flow_enabled = true;
int flow_cache_size = 256 * 1024;
int flow_max_epoch_duration = 1000;
int flow_max_rows_per_epoch = INT_MAX;
int flow_intake_interval = 5;
int flow_max_backlog = 1000000;
int flow_handler_timeout = 60 * 1000;
int flow_backlog_warning = 60 * 60;

void
flow_define_settings(void)
{
	DefineCustomBoolVariable("flow.enabled", "Lets workers run pipelines.", NULL, &flow_enabled,
							 flow_enabled, PGC_SIGHUP, 0, NULL, NULL, NULL);

	DefineCustomIntVariable("flow.cache_size",
							"Memory of each worker for states, timers and held messages.", NULL,
							&flow_cache_size, flow_cache_size, 64, MAX_KILOBYTES, PGC_SUSET,
							GUC_UNIT_KB, NULL, NULL, NULL);

	DefineCustomIntVariable("flow.max_epoch_duration",
							"Time after which an epoch takes no further message.", NULL,
							&flow_max_epoch_duration, flow_max_epoch_duration, 1, INT_MAX,
							PGC_SUSET, GUC_UNIT_MS, NULL, NULL, NULL);

	DefineCustomIntVariable("flow.max_rows_per_epoch", "Most messages and timers in one epoch.",
							NULL, &flow_max_rows_per_epoch, flow_max_rows_per_epoch, 1, INT_MAX,
							PGC_SUSET, 0, NULL, NULL, NULL);

	DefineCustomIntVariable(
		"flow.max_backlog", "Unread messages of a stream at which its computation waits.", NULL,
		&flow_max_backlog, flow_max_backlog, 1, INT_MAX, PGC_SUSET, 0, NULL, NULL, NULL);

	DefineCustomIntVariable(
		"flow.intake_interval",
		"Time for which a steady flow of commits is gathered, unless a session waits.", NULL,
		&flow_intake_interval, flow_intake_interval, 0, 60000, PGC_SUSET, GUC_UNIT_MS, NULL, NULL,
		NULL);

	DefineCustomIntVariable("flow.handler_timeout", "Longest that one call of a handler may take.",
							"Zero means no limit.", &flow_handler_timeout, flow_handler_timeout, 0,
							INT_MAX, PGC_SUSET, GUC_UNIT_MS, NULL, NULL, NULL);

	DefineCustomIntVariable("flow.backlog_warning", "Age at which a backlog is warned of.", NULL,
							&flow_backlog_warning, flow_backlog_warning, 1, INT_MAX, PGC_SIGHUP,
							GUC_UNIT_S, NULL, NULL, NULL);

	MarkGUCPrefixReserved("flow");
}
