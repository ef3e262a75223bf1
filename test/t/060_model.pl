# Random graphs and inputs give what a naive interpreter gives.  See test/model/README.md.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::Bin/../model";

use Checker;
use FlowTest;
use Generator;
use PostgreSQL::Test::Utils;
use Runner;
use Test::More;

my @seeds = map { /^(\d+)(?:-(\d+))?$/ ? ($1 .. $2 // $1) : die "not a seed or a range: $_\n" }
  split /,/, $ENV{FLOW_MODEL_SEEDS} // (is_thorough() ? '1-100' : '1-40');
my $failures = 0;

start_node('model', "jit = off\n");

# A new database now and then leaves the catalogs' dead rows behind.
while (my @some = splice @seeds, 0, 200)
{
	scenario "seeds $some[0] to $some[-1]" => sub {
		sql(slurp_file("$FindBin::Bin/../model/handlers.sql"));
		for my $case (map { generate($_) } @some)
		{
			my $difference = eval { first_difference($case, run_case($case)) } // "error: $@";

			next if ok($difference eq '', "seed $case->{seed}");
			diag $difference;
			diag script_of($case) if ++$failures <= 3;
		}
		disconnect();
	};
}

done_testing;
