# An HTTP server that only counts flat JSON objects, to take little CPU from what is timed.
# It prints its port, and then the count for each line of standard input.  It exits when that ends.

use strict;
use warnings FATAL => 'all';

use IO::Select;
use IO::Socket::INET;

my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 256) or die "listen: $!";
my $sockets = IO::Select->new($listener, \*STDIN);
my $rows = 0;
my %unread;

sub serve
{
	my ($client) = @_;
	my $input = \$unread{$client};

	if (!sysread $client, $$input, 1 << 16, length($$input // ''))
	{
		$sockets->remove($client);
		delete $unread{$client};
		return;
	}
	while ($$input =~ /^content-length:\s*(\d+).*?\r\n\r\n/ims && length $$input >= $+[0] + $1)
	{
		$rows += substr($$input, 0, $+[0] + $1, '') =~ tr/{//;
		syswrite $client, "HTTP/1.1 204 No Content\r\n\r\n";
	}
	return;
}

STDOUT->autoflush;
print $listener->sockport, "\n";
while (1)
{
	for my $ready ($sockets->can_read)
	{
		if ($ready == $listener) { $sockets->add(scalar $listener->accept) }
		elsif ($ready != \*STDIN) { serve($ready) }
		elsif (sysread STDIN, my $line, 1) { print "$rows\n" }
		else { exit }
	}
}
