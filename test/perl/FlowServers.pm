# What the tests with several servers share.

package FlowServers;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use FlowTest;
use IPC::Run;
use PostgreSQL::Test::Utils;

our @EXPORT = qw(start_replicating_node sql_on run_example start_load stop_load);

sub start_replicating_node
{
	my ($name, $extra_conf) = @_;

	return start_node($name, <<~'CONF' . ($extra_conf // ''));
		wal_level = logical
		max_wal_senders = 10
		wal_retrieve_retry_interval = 100ms
		CONF
}

# Later queries go to that node too.
sub sql_on
{
	my ($node, $query) = @_;

	use_node($node);
	return sql($query);
}

sub run_example
{
	my ($node, $file, %variables) = @_;
	my @sets = map { "\\set $_ '" . $variables{$_} =~ s/'/''/gr . "'\n" } keys %variables;

	return sql_on($node, join '', @sets, "\\i examples/$file");
}

# Two clients run the pgbench script until stop_load().
sub start_load
{
	my ($node, $script) = @_;
	my $file = PostgreSQL::Test::Utils::tempdir() . '/script';

	append_to_file($file, $script);
	local $ENV{PGAPPNAME} = 'load';
	my @command = (
		qw(pgbench --no-vacuum --client=2 --rate=300),
		"--time=$PostgreSQL::Test::Utils::timeout_default",
		'--random-seed=' . random_between(1, 1e9),
		"--file=$file",
		$node->connstr('postgres'));

	return { node => $node, run => IPC::Run::start(\@command, '<', \undef) };
}

sub stop_load
{
	my ($load) = @_;

	$load->{run}->kill_kill;
	use_node($load->{node});
	return await("SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'load'");
}

1;
