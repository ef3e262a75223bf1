# The SQL in the README and docs/ runs, and prints what they say.
#
# Each page gets a database, and each block a session.  A "text" block that
# directly follows must be part of the output, and "sql fails" must fail.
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

my $node = start_node('docs', "timezone = 'UTC'");
my $pages = 0;

foreach my $page ('README.md', glob 'docs/*.md')
{
	my $text = slurp_file($page);
	my $database = 'page' . ++$pages;
	my $blocks = 0;

	$node->safe_psql('postgres', "CREATE DATABASE $database");
	while ($text =~ /^```sql([ ]fails)?\n(.*?)^```\n(?:```text\n(.*?)^```\n)?/gms)
	{
		my ($fails, $sql, $expected) = ($1, $2, $3);
		my $name = "$page, block " . ++$blocks;
		my ($status, $output, $errors) =
		  $node->psql($database, "\\pset format aligned\n\\t off\n$sql");

		is($status != 0, defined $fails, "$name ends as it should") or diag $errors;
		next if !defined $expected;
		ok(index(trimmed("$output\n$errors\n"), $expected) >= 0, "$name prints what it says")
		  or diag "$output\n$errors";
	}
}

done_testing();
