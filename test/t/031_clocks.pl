# Workers wake for timers on the real clock, and fire none early.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

my $node = start_node('clocks');

# Each ping sets its device's alarm, or cancels it if it has no delay.
sub start_alarms
{
	my ($clock, $source) = @_;

	$source //= '';
	return sql(<<~"SQL");
		CREATE TABLE pings (device int, delay interval, at timestamptz DEFAULT clock_timestamp());
		CREATE TABLE alarms (device int, due timestamptz, fired timestamptz);

		CREATE FUNCTION on_ping(p pings) RETURNS void LANGUAGE plpgsql AS \$\$
		BEGIN
			PERFORM flow.cancel_timers();
			PERFORM flow.add_timer(p.at + p.delay) WHERE p.delay IS NOT NULL;
		END \$\$;
		CREATE FUNCTION on_alarm() RETURNS void LANGUAGE plpgsql AS \$\$
		BEGIN
			INSERT INTO alarms VALUES ((flow.key() -> 'device')::int, flow.trigger_time(), clock_timestamp());
		END \$\$;

		SELECT flow.create_pipeline('p');
		SELECT flow.add_source('p', 'pings', from_table => 'pings' $source);
		SELECT flow.add_computation('p', 'watch', inputs => '{pings}', group_by => '{device}',
			on_message => 'on_ping', on_timer => 'on_alarm', timers => '$clock');
		SELECT flow.start_pipeline('p');
		SQL
}

my $alarms = "SELECT string_agg(device::text, ' ' ORDER BY device) FROM alarms WHERE fired >= due";
my $idle = ", event_time => 'at', out_of_orderness => '100 ms', idle_timeout => '300 ms'";

for (
	[ 'real_time timers', 'real_time' ],
	[ 'system_time timers', 'system_time' ],
	[ 'event_time timers with no event_time', 'event_time' ],
	[ 'event_time timers after idle_timeout', 'event_time', $idle ])
{
	my ($name, @definition) = @$_;

	scenario $name => sub {
		start_alarms(@definition);
		sql("INSERT INTO pings VALUES (1, '200 ms'), (2, '500 ms'), (3, '1 hour')");
		eventually($alarms, '1 2', 'they fire with no further row, when due');

		sql("INSERT INTO pings VALUES (4, '700 ms'); CALL flow.wait('p')");
		$node->restart;
		eventually($alarms, '1 2 4', 'also after a restart');
		is(sql("SELECT key ->> 'device' FROM flow.timers"), 3, 'the one that is not due is kept');
	};
}

scenario 'event time stands still with no idle_timeout' => sub {
	start_alarms('event_time', ", event_time => 'at', out_of_orderness => '0'");
	sql("INSERT INTO pings VALUES (1, '100 ms')");
	await("SELECT now() > at + delay * 3 FROM pings");
	is(sql("CALL flow.wait('p'); SELECT count(*) FROM alarms"), 0, 'the timer waits');
	like(sql('SELECT waiting_for FROM flow.computations'), qr/watermark of "pings"/, 'and says so');
	sql('INSERT INTO pings VALUES (2)');
	eventually($alarms, 1, 'until the next row');
};

scenario 'an idle replay of old rows does not jump to today' => sub {
	start_alarms('event_time', $idle);
	sql("INSERT INTO pings VALUES (1, '200 ms', '2020-01-01'), (2, '1 hour', '2020-01-01')");
	await('SELECT count(*) > 0 FROM alarms');
	is(sql("CALL flow.wait('p'); $alarms"), 1, 'only the near timer fires');
};

for my $clock ('real_time', 'system_time')
{
	scenario "a pause does not time everything out on $clock" => sub {
		start_alarms($clock);
		sql(<<~'SQL');
			INSERT INTO pings SELECT i, '1.5 s' FROM generate_series(1, 6) i;
			CALL flow.wait('p');
			SELECT flow.pause_pipeline('p');
			CALL flow.wait('p', 'paused');
			INSERT INTO pings VALUES (1), (2), (3);
			SQL
		my $paused = sql('SELECT now()');

		await('SELECT now() > max(at + delay) FROM pings');
		is(sql("SELECT count(*) FROM alarms WHERE fired > '$paused'"), 0, 'no timer fires in it');
		sql("INSERT INTO pings VALUES (4); SELECT flow.start_pipeline('p'); CALL flow.wait('p')");
		same_rows('SELECT device FROM alarms', <<~'SQL', 'pings that were in time cancel alarms');
			SELECT device FROM pings GROUP BY 1 HAVING count(*) = 1 OR max(at) > min(at + delay)
			SQL
	};
}

done_testing();
