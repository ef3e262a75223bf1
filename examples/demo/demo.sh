#!/usr/bin/env bash
# make demo           streams generated clicks through pipeline.sql
# make demo CSV=file  finds the sessions in a file with a header, gzipped or not
#
#   KEY=user_id     the column that says whose click it is
#   TIME=at         the column that says when; times with no zone are UTC
#   TIME_UNIT=      s or ms, for times since 1970; ms if the column's name ends in _ms
#   DATE_ORDER=     dmy or mdy, for dates such as 01/02/2024
#   DELIMITER=,     or another, such as ';' or tab
#   ENCODING=UTF-8  or another, such as UTF-16 or WINDOWS-1252

# shellcheck source=test/lib/sandbox.sh
source "$(dirname "$0")/../../test/lib/sandbox.sh"
demo=$top/examples/demo

: "${KEY:=user_id}" "${TIME:=at}" "${DELIMITER:=,}" "${ENCODING:=UTF-8}" "${DATE_ORDER:=}"
[[ $TIME != *_[mM][sS] ]] || : "${TIME_UNIT:=ms}"
[[ ${TIME_UNIT:=} =~ ^(s|ms)?$ ]] || die "TIME_UNIT is s or ms, not $TIME_UNIT."
[[ $DATE_ORDER =~ ^(dmy|mdy)?$ ]] || die "DATE_ORDER is dmy or mdy, not $DATE_ORDER."

read_file() {
	[[ -r $CSV && ! -d $CSV ]] || die "Cannot read the file $CSV."
	gzip -dcf <"$CSV" >"$home/bytes" || die "Cannot unpack $CSV."
	iconv -f "$ENCODING" -t UTF-8 <"$home/bytes" >"$home/text" ||
		die "$CSV is not $ENCODING text. Save it as CSV in UTF-8, or name its encoding," \
			"as in ENCODING=UTF-16 or ENCODING=WINDOWS-1252."
	perl "$demo/columns.pl" "$KEY" "$TIME" "$DELIMITER" <"$home/text" >"$home/clicks.csv"
}

# define_pipeline KEY_TYPE
define_pipeline() {
	install_flow
	start_server 'fsync = off'
	sql -v key_type="$1" -o /dev/null -f "$demo/pipeline.sql"
}

stream_clicks() {
	local hour

	sql -f "$demo/stream.sql" -c "SELECT flow.start_pipeline('p')" -o /dev/null
	for hour in {8..17}; do
		printf '%02d:00  ' "$hour"
		sql -At -c "SELECT click_for_an_hour($hour) || ' clicks'" -c "CALL flow.wait('p')" \
			-c 'SELECT new_sessions()'
		# Only so that there is time to read.
		sleep 0.4
	done

	echo '18:00  no more clicks; the watermark moves on'
	sql -o /dev/null -c "SELECT flow.advance_watermark('p', 'clicks', max(at) + '30 min') FROM clicks"
	sql -At -c "CALL flow.wait('p')" -c 'SELECT new_sessions()'
}

find_postgres
if [[ -n ${CSV:-} ]]; then
	need libtext-csv-xs-perl perl -MText::CSV_XS -e 1
	install_missing
	read_file
	define_pipeline text
	sql -v time_unit="$TIME_UNIT" -v date_order="$DATE_ORDER" <"$demo/load.sql"
	sql -f "$demo/file.sql"
else
	install_missing
	define_pipeline bigint
	stream_clicks
fi
sql -At -f "$demo/verify.sql"
