# Each example passes its own check when its workers are killed in the middle of epochs.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

my $node = start_node('examples_killed');

# Defines the example, with short epochs.  A worker runs the statement when it writes a row of a
# state or sink table whose number, counting all such writes, is among those given.
sub define_with_trap
{
	my ($example, $settings, $statement, @writes) = @_;

	local $" = ', ';
	return sql(<<~"SQL");
		\\i examples/$example/pipeline.sql
		SELECT flow.configure('$example', '{"max_rows_per_epoch": 97, $settings}');

		CREATE SEQUENCE writes;
		CREATE VIEW workers AS
		SELECT * FROM pg_stat_activity WHERE backend_type = 'flow worker' AND datname = current_database();
		CREATE FUNCTION trap() RETURNS trigger LANGUAGE plpgsql SET search_path = public AS \$\$
		BEGIN
			IF nextval('writes') IN (@writes) THEN
				$statement;
			END IF;
			RETURN NULL;
		END \$\$;

		SELECT format('CREATE TRIGGER trap AFTER INSERT OR UPDATE ON %s FOR EACH ROW EXECUTE FUNCTION trap()',
			coalesce(part ->> 'state', part ->> 'to_table'))
		FROM jsonb_path_query(flow.get_spec('$example'),
			'\$.*.* ? (\@.state.type() == "string" || \@.to_table.type() == "string")') part \\gexec
		SQL
}

sub check_passes
{
	my ($example) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return like(sql("\\i examples/$example/check.sql"), qr/^ok: /, 'the check passes');
}

sub terminate_workers
{
	my ($example, $settings) = @_;
	my $log_start = -s $node->logfile;

	# The worker itself goes last.  The smallest examples never reach the second of these writes.
	define_with_trap($example, $settings,
		'PERFORM pg_terminate_backend(pid) FROM workers ORDER BY pid = pg_backend_pid()',
		1, random_between(20, 250));
	sql("\\i examples/$example/run.sql");
	check_passes($example);
	ok($node->log_contains(qr/FATAL: .*\n.*CONTEXT: .*pg_terminate_backend/, $log_start),
		'workers were killed');
	return;
}

sub crash_server
{
	my ($example, $settings) = @_;
	my $log_start = -s $node->logfile;

	# The count of writes can go back in a crash, so the trap also needs "armed" to have a row.
	sql('CREATE TABLE armed AS SELECT');
	define_with_trap(
		$example, $settings,
		'PERFORM pg_sleep(600) FROM armed',
		random_between(10, 30));
	sql("\\i examples/$example/run.sql");

	await("SELECT count(*) = 1 FROM workers WHERE wait_event = 'PgSleep'");
	kill 'KILL', sql("DELETE FROM armed; SELECT pid FROM workers WHERE wait_event = 'PgSleep'");
	$node->wait_for_log(qr/ready to accept connections/, $log_start);
	check_passes($example);
	return;
}

for my $example (map { m{examples/(\w+)/} } glob 'examples/*/check.sql')
{
	for my $workers (is_thorough() ? (1, 4) : 4)
	{
		scenario "$example, workers: $workers" =>
		  sub { terminate_workers($example, qq("workers": $workers)) };
	}
}

scenario 'wait_click_join with the least cache' =>
  sub { terminate_workers('wait_click_join', '"workers": 4, "cache_size": "64kB"') };

for my $example ('url_downloader',
	is_thorough() ? qw(word_count retryable_async_request batch_compaction) : ())
{
	scenario "$example, kill -9" => sub { crash_server($example, '"workers": 4') };
}

done_testing();
