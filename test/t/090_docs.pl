# The SQL in the README and docs/ runs, and prints what they say.
#
# Each page gets a database, and each block a session.  A "text" block that
# directly follows must be part of the output, where "..." stands for any part of a line.
# "sql fails" must fail, and "sql cron" needs pg_cron.
use strict;
use warnings;

use FlowTest;
use PostgreSQL::Test::Utils;
use Test::More;

sub trimmed
{
	my ($text) = @_;
	return $text =~ s/[ ]+$//gmr;
}

my $node = start_node('docs',
	has_cron() ? "shared_preload_libraries = 'flow, pg_cron'\ncron.database_name = cron" : '');
my $pages = 0;

foreach my $page ('README.md', glob 'docs/*.md')
{
	my $text = slurp_file($page);
	my $database = $text =~ /^```sql cron/m ? 'cron' : 'page' . ++$pages;
	my $blocks = 0;

	next if $database eq 'cron' && !has_cron();
	$node->safe_psql('postgres', "CREATE DATABASE $database");
	while ($text =~ /^```sql(?:([ ]fails)|[ ]cron)?\n(.*?)^```\n(?:```text\n(.*?)^```\n)?/gms)
	{
		my ($fails, $sql, $expected) = ($1, $2, $3);
		my $name = "$page, block " . ++$blocks;
		my ($status, $output, $errors) =
		  $node->psql($database, "\\pset format aligned\n\\t off\n$sql");

		is($status != 0, defined $fails, "$name ends as it should") or diag $errors;
		next if !defined $expected;
		my $pattern = join '.*', map { quotemeta } split /[.]{3}/, $expected, -1;
		like(trimmed("$output\n$errors\n"), qr/$pattern/, "$name prints what it says");
	}
	$node->safe_psql('postgres', "DROP DATABASE $database WITH (FORCE)") if $database ne 'cron';
}

done_testing();
