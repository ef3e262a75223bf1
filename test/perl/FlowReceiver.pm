# An HTTP server on loopback, for sinks to send to.  It ends with the test.

package FlowReceiver;

use strict;
use warnings FATAL => 'all';

use Carp qw(croak);
use File::Basename qw(dirname);
use FlowTest;
use IPC::Open2;
use JSON::PP;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;

# Starts it, and makes a view "requests" of what it gets.  With tls => 1 it signs its own certificate.
sub new
{
	my ($class, %options) = @_;
	my $dir = PostgreSQL::Test::Utils::tempdir;
	my $self = bless { dir => $dir, port => PostgreSQL::Test::Cluster::get_free_port() }, $class;

	if ($options{tls})
	{
		$self->{tls} = [ "$dir/crt", "$dir/key" ];
		system_or_bail(
			qw(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2),
			qw(-subj /CN=receiver -addext subjectAltName=IP:127.0.0.1),
			'-out',
			"$dir/crt",
			'-keyout',
			"$dir/key");
	}
	$self->answer;
	$self->start;
	sql(<<~"SQL");
		CREATE OR REPLACE VIEW requests AS
		SELECT place, r.*, headers ->> 'Idempotency-Key' AS key
		FROM string_to_table(substring(pg_read_file('$dir/requests') FROM '.*\\n'), E'\\n')
				 WITH ORDINALITY l (line, place),
			 jsonb_to_record(coalesce(nullif(line, ''), '{}')::jsonb)
				 r (path text, headers jsonb, body jsonb, status int, at float8, running int)
		WHERE line <> '';
		SQL
	return $self;
}

sub url
{
	my ($self) = @_;

	return ($self->{tls} ? 'https' : 'http') . "://127.0.0.1:$self->{port}/hook";
}

sub certificate
{
	my ($self) = @_;

	return $self->{tls}[0];
}

# From now on, for bodies that match => /regex/: status, with headers, or hang => 1.  Else 200.
sub answer
{
	my ($self, %rules) = @_;

	append_to_file("$self->{dir}/next", encode_json(\%rules));
	rename "$self->{dir}/next", "$self->{dir}/rules" or croak "rename: $!";
	return;
}

sub start
{
	my ($self) = @_;

	$self->{pid} = open2(my $output, $self->{input}, 'python3', dirname(__FILE__) . '/receiver.py',
		$self->{dir}, $self->{port}, @{ $self->{tls} // [] });
	readline $output or croak 'the receiver did not start';
	return;
}

sub kill9
{
	my ($self) = @_;

	local $? = $?;
	kill 'KILL', $self->{pid} and waitpid delete $self->{pid}, 0 if $self->{pid};
	return;
}

sub DESTROY
{
	my ($self) = @_;

	return $self->kill9;
}

1;
