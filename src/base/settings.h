/*
 * settings.h
 *		Server settings.
 */
#ifndef FLOW_SETTINGS_H
#define FLOW_SETTINGS_H

extern bool flow_enabled;
extern int flow_cache_size;			/* kB */
extern int flow_max_epoch_duration; /* ms */
extern int flow_max_rows_per_epoch;
extern int flow_intake_interval;
extern int flow_max_backlog;
extern int flow_handler_timeout; /* ms */
extern int flow_backlog_warning; /* s */

extern void flow_define_settings(void);

#endif /* FLOW_SETTINGS_H */
