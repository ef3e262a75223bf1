-- A survey as text: a tree for psql, or a picture for Mermaid or Graphviz.

CREATE FUNCTION flow.one_line(words text) RETURNS text IMMUTABLE
    RETURN regexp_replace(words, '[\x01-\x1f\x7f]+', ' ', 'g');

CREATE FUNCTION flow.print_holds(holds flow.hold[], margin text) RETURNS SETOF text STABLE
BEGIN ATOMIC
    SELECT margin || flow.one_line(line)
    FROM unnest(holds) WITH ORDINALITY h,
         unnest(ARRAY[CASE WHEN h.is_trouble THEN '! ' ELSE '* ' END || h.reason, '  Next: ' || h.advice])
             WITH ORDINALITY l (line, place)
    ORDER BY h.ordinality, l.place;
END;

-- "margin" is what the lines below the node begin with.  A node with several inputs is printed in
-- full under the first.
CREATE TYPE flow.branch AS (node int, lead text, margin text);

CREATE FUNCTION flow.print_tree(s flow.survey) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    stack flow.branch[];
    b flow.branch;
    n flow.node;
    children flow.branch[];
    printed boolean[] := array_fill(false, ARRAY[cardinality(s.nodes)]);
    root int;
BEGIN
    FOR root IN SELECT i FROM generate_subscripts(s.nodes, 1) i
                ORDER BY EXISTS (SELECT FROM unnest(s.edges) WHERE reader = i), i
    LOOP
        CONTINUE WHEN printed[root];
        stack := ARRAY[(root, '', '')::flow.branch];
        WHILE cardinality(stack) > 0 LOOP
            b := stack[1];
            n := s.nodes[b.node];
            stack := stack[2:];
            RETURN NEXT b.lead || flow.one_line(
                n.title || CASE WHEN printed[b.node] THEN ', as above' ELSE ': ' || n.figures END);
            CONTINUE WHEN printed[b.node];
            printed[b.node] := true;

            children := ARRAY(
                SELECT (reader, concat(b.margin, CASE WHEN is_last THEN '`- [' ELSE '|- [' END,
                                       flow.one_line(stream), ': ', figures, '] '),
                        b.margin || CASE WHEN is_last THEN '   ' ELSE '|  ' END)::flow.branch
                FROM (SELECT *, lead(reader) OVER (ORDER BY ordinality) IS NULL AS is_last
                      FROM unnest(s.edges) WITH ORDINALITY WHERE writer = b.node) e);
            RETURN QUERY SELECT flow.print_holds(
                n.holds, b.margin || CASE WHEN cardinality(children) > 0 THEN '|  ' ELSE '   ' END);
            stack := children || stack;
        END LOOP;
    END LOOP;
END $$;

-- Mermaid reads HTML and Markdown in labels, so all that might be either goes by its number.
CREATE FUNCTION flow.mermaid_label(VARIADIC lines text[]) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN format('"%s"', array_to_string(ARRAY(
        SELECT (SELECT string_agg(coalesce(m[1], format('#%s;', ascii(m[2]))), '' ORDER BY place)
                FROM regexp_matches(flow.one_line(line), '([a-zA-Z0-9 ,./-]|[^\x01-\x7f]|'
                                    '(?<=[a-zA-Z0-9])_(?=[a-zA-Z0-9]))|(.)', 'g')
                     WITH ORDINALITY r (m, place))
        FROM unnest(lines) line), '<br>'));
END $$;

CREATE FUNCTION flow.dot_label(VARIADIC lines text[]) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN format('"%s"', array_to_string(ARRAY(
        SELECT replace(regexp_replace(flow.one_line(line), '["\\]', '\\\&', 'g'), '&', '&amp;')
        FROM unnest(lines) line), '\n'));
END $$;

-- Breaks lines after "gap", or else within a long word.
CREATE FUNCTION flow.wrap(words text, gap text) RETURNS SETOF text IMMUTABLE
BEGIN ATOMIC
    SELECT rtrim(m[1])
    FROM regexp_matches(flow.one_line(words), format('.{1,40}(?:%1$s|$)|(?:(?!%1$s).){40}', gap), 'g') m;
END;

-- The pipeline has a box only for its troubles.
CREATE FUNCTION flow.boxes_of(nodes flow.node[])
RETURNS TABLE (place bigint, kind text, lines text[], is_troubled boolean) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    SELECT n.ordinality, n.kind,
           replace(n.title, '"' || n.name || '"', n.name) || ARRAY(SELECT flow.wrap(n.figures, ', '))
               || t.lines,
           t.lines <> '{}'
    FROM unnest(nodes) WITH ORDINALITY n,
         LATERAL (SELECT ARRAY(SELECT flow.wrap('! ' || h.reason, ' ') FROM unnest(n.holds) h
                               WHERE h.is_trouble)) t (lines)
    WHERE n.kind <> 'pipeline' OR t.lines <> '{}';
END $$;

CREATE FUNCTION flow.draw(s flow.survey, language text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM flow.check_choice('format', language, '{mermaid, dot}');
    IF language = 'mermaid' THEN
        RETURN array_to_string(
            ARRAY['flowchart TD', '    %%{init: {"flowchart": {"wrappingWidth": 400}}}%%',
                  '    classDef troubled fill:#fdd,stroke:#c00,stroke-width:2px,color:#000']
            || ARRAY(SELECT format(CASE WHEN kind IN ('source', 'sink') THEN '    n%s[(%s)]%s'
                                        ELSE '    n%s(%s)%s' END,
                                   place, flow.mermaid_label(VARIADIC lines),
                                   CASE WHEN is_troubled THEN ':::troubled' END)
                     FROM flow.boxes_of(s.nodes))
            || ARRAY(SELECT format('    n%s -->|%s| n%s', writer, flow.mermaid_label(stream, figures), reader)
                     FROM unnest(s.edges)), E'\n');
    END IF;
    RETURN array_to_string(
        ARRAY['digraph flow {',
              '    node [shape=box, style="rounded,filled", fillcolor="#eef3fb"];',
              '    node [fontname=Helvetica, fontsize=11];',
              '    edge [fontname=Helvetica, fontsize=10];']
        || ARRAY(SELECT format('    n%s [label=%s%s%s];', place, flow.dot_label(VARIADIC lines),
                               CASE WHEN kind IN ('source', 'sink') THEN ', shape=cylinder, margin=0.18' END,
                               CASE WHEN is_troubled
                                    THEN ', fillcolor="#ffdddd", color="#cc0000", penwidth=2' END)
                 FROM flow.boxes_of(s.nodes))
        || ARRAY(SELECT format('    n%s -> n%s [label=%s];', writer, reader,
                               flow.dot_label(' ' || stream, ' ' || figures))
                 FROM unnest(s.edges))
        || '}'::text, E'\n');
END $$;
