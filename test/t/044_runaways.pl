# A handler that never returns is timed out and can be paused; one that crashes is parked.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('runaways');

my $loop = 'LOOP PERFORM pg_sleep(0.01); END LOOP';
my $wait = "CALL flow.wait('counts')";

# The handler runs the statement for click 500.
sub start_with
{
	my ($statement, $settings) = @_;

	define_counts(partitions => 1);
	sql(<<~"SQL");
		CREATE TABLE broken AS SELECT;
		CREATE OR REPLACE FUNCTION count_click(c clicks, INOUT s counts) LANGUAGE plpgsql AS \$\$
		BEGIN
			s := (s.user_id, s.clicks + 1, s.id_sum + c.id);
			PERFORM flow.emit(ROW(c.id, c.user_id, s.clicks));
			IF c.id = 500 AND EXISTS (TABLE broken) THEN
				$statement;
			END IF;
		END \$\$;
		SELECT flow.configure('counts', '{@{[ $settings // '' ]}}', 'count'), flow.start_pipeline('counts');
		SQL
	add_clicks(1000);
	return;
}

sub await_loop
{
	return await(<<~'SQL');
		SELECT count(*) > 0 FROM pg_stat_activity WHERE backend_type = 'flow worker' AND wait_event = 'PgSleep'
		SQL
}

scenario 'a handler that loops meets its timeout' => sub {
	start_with($loop, '"handler_timeout": "300 ms"');
	like(error_of($wait), qr/ran for more than 300 ms.*handler_timeout.*count_click/s,
		'and says so');
	is(sql("SELECT message -> 'id', (SELECT count(*) FROM copies) FROM flow.errors"),
		'500|499', 'at its message');

	sql(qq{SELECT flow.configure('counts', '{"on_error": "dead_letter"}', 'count'); $wait});
	is(sql("SELECT message -> 'id', (SELECT count(*) FROM copies) FROM flow.dead_letters"),
		'500|999', 'which on_error can set aside');

	sql("SELECT flow.pause_pipeline('counts'); CALL flow.wait('counts', 'paused')");
	is(sql(<<~'SQL'), 1, 'in run_pipeline too');
		SELECT FROM flow.redrive('counts'), flow.run_pipeline('counts');
		SELECT count(*) FROM flow.dead_letters WHERE NOT redriving AND error ~ 'more than 300 ms'
		SQL
};

scenario 'a handler that loops can be cancelled and paused' => sub {
	start_with($loop);
	await_loop();
	sql("SELECT pg_cancel_backend(pid) FROM flow.partitions");
	eventually('SELECT sqlstate FROM flow.errors', '57014', 'a cancel ends its epoch');
	await_loop();
	is( error_of(
			"SELECT flow.pause_pipeline('counts'); CALL flow.wait('counts', 'paused', '30 s')"),
		'',
		'a pause does not wait for the timeout');
	sql("DELETE FROM broken; SELECT flow.start_pipeline('counts')");
	counts_are_right('mended');
};

scenario "a state's trigger that loops meets the timeout too" => sub {
	start_with('NULL', '"handler_timeout": "300 ms"');
	sql(<<~"SQL");
		$wait;
		CREATE FUNCTION spin() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN $loop; END';
		CREATE TRIGGER spin AFTER UPDATE ON counts FOR EACH ROW EXECUTE FUNCTION spin();
		SQL
	add_clicks(1);
	like(error_of($wait), qr/ran for more than 300 ms/, 'and says so');
};

scenario 'flow.enabled = off ends a handler that loops' => sub {
	start_with($loop);
	await_loop();
	sql('ALTER SYSTEM SET flow.enabled = off; SELECT pg_reload_conf()');
	eventually("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'flow worker'",
		0, 'and its worker');
	is(sql("SELECT count(*) FROM flow.errors WHERE error ~ 'more than'"), 0, 'before its timeout');
	sql('ALTER SYSTEM RESET flow.enabled; SELECT pg_reload_conf()');
};

scenario 'a handler that ignores cancels cannot keep its pipeline' => sub {
	start_with("LOOP BEGIN $loop; EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP");
	await_loop();
	is(error_of("SET statement_timeout = '40 s'; SELECT flow.drop_pipeline('counts')"),
		'', 'from being dropped');
};

sub is_parked
{
	my ($death, $log_start) = @_;

	eventually("SELECT message -> 'id', error ~ '^parked' FROM flow.errors",
		'500|t', 'it is parked at its message');
	is(sql('SELECT count(*) FROM copies'), 499, 'with all before it done');
	my @deaths = slurp_file($node->logfile, $log_start) =~ /$death/g;
	cmp_ok(scalar @deaths, '<=', 6, 'after a few deaths');
	return scalar @deaths;
}

scenario 'a handler that crashes the server is parked' => sub {
	my $log_start = -s $node->logfile;
	my $crash = qr/terminated by signal 9/;

	# The insert may lose its connection after its commit.
	eval {
		start_with(
			q{EXECUTE format('COPY (SELECT) TO PROGRAM %L', 'kill -9 ' || pg_backend_pid())});
		1;
	}
	  or note $@;
	my $crashes = is_parked($crash, $log_start);

	$node->restart;
	like(error_of($wait), qr/parked.*skip_message/s, 'also after a restart');
	is(is_parked($crash, $log_start), $crashes, 'with no further crash');

	sql("SELECT flow.skip_message('counts', 'count'); DELETE FROM clicks WHERE id = 500");
	counts_are_right('without that message');
};

scenario 'a handler that ends its worker is parked' => sub {
	my $log_start = -s $node->logfile;

	start_with('PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(9)',
		'"on_error": "dead_letter"');
	is_parked(qr/FATAL: +terminating/, $log_start);
	sql("DELETE FROM broken; SELECT flow.start_pipeline('counts')");
	counts_are_right('mended and started');
};

done_testing();
