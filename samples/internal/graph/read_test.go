package graph

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/troupe/troupe/internal/testing/testkit"
)

// describe lists the vertices in order, then the edges.
func describe(g *Graph) string {
	var vertices, edges []string
	for v := range g.Vertices() {
		vertices = append(vertices, g.Names.Of(v))
		for _, u := range g.Neighbors(v) {
			if int(u) > v {
				edges = append(edges, g.Names.Of(v)+"-"+g.Names.Of(int(u)))
			}
		}
	}
	return strings.Join(vertices, "/") + ": " + strings.Join(edges, " ")
}

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = io.WriteString(w, text) // a Buffer takes everything
	_ = w.Close()
	return b.String()
}

const (
	path3    = "1/2/3: 1-2 2-3"
	isolated = "1/2/3/4: 1-2 2-4"
	abc      = "a/b/c: a-b b-c"
)

var wellFormed = []struct {
	name   string
	format Format
	text   string
	want   string
}{
	{"pattern.mtx", Auto, "%%MatrixMarket matrix coordinate pattern symmetric\n% note\n\n4 4 3\n2 1\n4 2\n3 3\n", isolated},
	{"zeros", Auto, "%%matrixmarket MATRIX Coordinate Real General\n3 3 3\n1 2 0\n2 1 -1e-3\n3 2 nan\n", path3},
	{"complex.txt", Auto, "%MatrixMarket matrix coordinate complex general\n3 3 2\n1 2 1 0\n2 3 0 1\n", path3},
	{"bare.MTX", Auto, "3 3 2\n1 2\n2 3\n", path3},

	{"blank-row.graph", Auto, "% note\n4 2\n 2 \n1 4\n% note\n\n2\n", isolated},
	{"blank-last-row.graph", Auto, "3 1\n2\n1\n\n", "1/2/3: 1-2"},
	{"weights.graph", Auto, "3 2 111 2\n9 5 5 2 7\n9 5 5 1 7 3 8\n9 5 5 2 8\n", path3},
	{"edge-weights.metis", Auto, "3 2 1\n2 7\n1 7 3 8\n2 8\n", path3},
	{"loop.graph", Auto, "3 3\n1 2\n1 3\n2\n", path3},
	{"metis.txt", Auto, "4 2\n2\n1 4\n\n2\n", isolated},
	{"ring.txt", Auto, "4 4\n2 4\n1 3\n2 4\n1 3\n", "1/2/3/4: 1-2 1-4 2-3 3-4"},

	{"both-ways.col", Auto, "c note\np edge 4 4\ne 1 2\ne 2 1\ne 2 4\ne 4 2\n", isolated},
	{"counted-once.col", Auto, "p col 3 2\ne 1 2\ne 2 1\ne 2 3\ne 3 2\n", path3},
	{"arcs.txt", Auto, "c\nP  sp  3  2\t\nn 1 5\nA 1 2 70\na 3 2 80\n", path3},

	{"snap.txt", Auto, "# Nodes: 4 Edges: 4\n70\t5\n5\t70\n\n5\t0\n9\t9\n", "70/5/0/9: 70-5 5-0"},
	{"out.konect", Auto, "% sym weighted\n% 2 3 3\n1 2 0,5 1234\n2 3\n", path3},
	{"words", Auto, "a b\nb c 1\n", abc},
	{"networkx", Auto, "a b {'x': 1, 'y': 2}\nb c {}\n", abc},
	{"zeros-count.txt", Auto, "7 007\n", "7/007: 7-007"},
	{"huge.txt", Auto, "99999999999999999999 1\n1 2\n", "99999999999999999999/1/2: 99999999999999999999-1 1-2"},
	{"hub.txt", Auto, "hub 1\nhub 2\n1 2\n2 3\n", "hub/1/2/3: hub-1 hub-2 1-2 2-3"},
	{"spaces.tsv", Auto, "New York\tSan José\n", "New York/San José: New York-San José"},
	{"quoted.txt", Auto, "\"a, b\" \"c\"\n", "a, b/c: a, b-c"},
	{"header.txt", Auto, "weight Source Target\n9 1 2\n9 2 3\n", path3},
	{"headless.csv", EdgeList, "1,2\n2, 3\n", path3},
	{"exponent.tsv", Auto, "1E+00\t2\t1E+00\n2.00E+00\t3\t1E+00\n1\t2\t1\n", path3},
	{"numpy.txt", Auto, "1.000e+01 1.200e+02\n120 1E+03\n", "10/120/1000: 10-120 120-1000"},
	{"aligned.txt", Auto, "a\t\tb\nb\tc\n", abc},
	{"remarks.txt", Auto, "#NOTE! two edges\n#N/Actual\n1 2\n2 3\n", path3},
	{"as-it-stands", EdgeList, "x y\n1 2\n", "x/y/1/2: x-y 1-2"},

	{"named.csv", Auto, "Id, TARGET ,source\n1,b,a\n2,c,b\n", abc},
	{"unnamed.csv", Auto, "x,y,z\na,b,1\n\n , ,\nb,c,1\n", abc},
	{"index.csv", Auto, ",x,y\n0,a,b\n1,b,c\n", abc},
	{"semicolons.txt", Auto, "x;y;z\na;b;1,5\nb;c;2,5\n", abc},
	{"tabs.tsv", Auto, "note\tfrom\tto\n\ta\tb\n\tb\tc\n", abc},
	{"title.csv", Auto, "A \"big\" graph\nExported,today\nSource,Target,Weight\n,,kg\na,b,1\nb,c,1\n", abc},
	{"comment.csv", Auto, "# one, two\nsep=,\nx,y\na,b\nb,c\n", abc},
	{"quotes.csv", Auto, "x,y\n\"O\"\"Neil, J.\", \" b \"\n", `O"Neil, J./b: O"Neil, J.-b`},
	{"accents.csv", Auto, "x,y\nZoë A,b\nZoe\u0308\u00a0A,c\n", "Zoë A/b/c: Zoë A-b Zoë A-c"},
	{"break.csv", Auto, "x,y\n\"a\nb\",c\n", `"a\nb"/c: "a\nb"-c`},
	{"numbered-columns.csv", CSV, "0,1\n1,2\n2,3\n", path3},
}

func TestWellFormedFilesHoweverSaved(t *testing.T) {
	saved := map[string]func(string) string{
		"as is":        func(s string) string { return s },
		"CRLF":         func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"CR":           func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
		"no final end": func(s string) string { return strings.TrimSuffix(s, "\n") },
		"blank lines":  func(s string) string { return s + "\n \n" },
		"BOM":          func(s string) string { return "\ufeff" + s },
		"gzip":         gzipped,
	}
	for _, c := range wellFormed {
		for how, save := range saved {
			g, err := Read(t.Context(), iotest.OneByteReader(strings.NewReader(save(c.text))), c.name, c.format)
			if err != nil {
				t.Errorf("%s, %s: %v", c.name, how, err)
			} else if got := describe(g); got != c.want {
				t.Errorf("%s, %s: got %s, want %s", c.name, how, got, c.want)
			}
		}
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"x,y\nAnn,Bo\nBo,Cy\n":  "",
		"x,y\nAnn,Bo\nBO.,Cy\n": `f: "Bo" and "BO." are nearly the same, and are read as two vertices`,
		"x,y\nO'Neil,O’Neil\n":  `f: "O'Neil" and "O’Neil" are nearly the same, and are read as two vertices`,
		"w,x,y\n1,2,3\n":        `f: no columns are called Source and Target, so "w" and "x" are read as the vertices`,
	} {
		g, err := Read(t.Context(), strings.NewReader(text), "f", Auto)
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(g.Warnings, "\n"); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

const banner = "%%MatrixMarket matrix coordinate real general\n"

var malformed = []struct {
	name, text string
	line       int
	cause      string
}{
	{"empty.txt", " \n", 1, "empty"},
	{"comments.txt", "# nothing\n", 1, "no edges"},
	{"binary.zip", "PK\n\x00\x00", 2, "not text"},
	{"cut.gz", strings.TrimSuffix(gzipped("1 2\n2 3\n"), "\x00"), 3, "gzip stream is cut off"},

	{"array.mtx", "%%MatrixMarket matrix array real general\n2 2\n", 1, "coordinate"},
	{"no-size.mtx", banner, 1, "cut off"},
	{"oblong.mtx", banner + "2 3 1\n1 2 1\n", 2, "2 by 3"},
	{"few.mtx", banner + "3 3 2\n1 2 1\n", 3, "after 1 of the header's 2 entries"},
	{"many.mtx", banner + "3 3 1\n1 2 1\n2 3 1\n", 4, "more than the header's 1 entry"},
	{"no-value.mtx", banner + "3 3 1\n1 2", 3, "value"},
	{"zero.mtx", banner + "3 3 1\n0 2 1\n", 3, "vertex 0 is not within 1 to 3"},

	{"few.graph", "3 2\n2\n1 3\n", 3, "after 2 of the header's 3 vertices"},
	{"few.txt", "9 8\n2\n1 3\n2 4 5\n", 4, "after 3 of the header's 9 vertices"},
	{"many.graph", "2 1\n2\n1\n1\n", 4, "more than the header's 2"},
	{"mid-row.graph", "3 3\n2 3\n1 3\n1", 4, "cut off"},
	{"one-end.graph", "3 1\n2\n3\n\n", 1, "one end only"},
	{"word.graph", "2 1\n2\nx\n", 3, `got "x"`},
	{"fmt.graph", "2 1 2\n2\n1\n", 1, "fmt"},
	{"weight.graph", "2 1 1\n2 5\n1\n", 3, "edge weight"},

	{"no-p.col", "e 1 2\n", 1, "p edge"},
	{"two-p.col", "p edge 2 0\np edge 2 0\n", 2, "second"},
	{"few.col", "p edge 3 2\ne 1 2\n", 2, "cut off"},
	{"many.col", "p edge 3 1\ne 1 2\ne 2 3\nc\n", 3, "more than"},
	{"range.col", "p edge 3 1\ne 1 4\n", 2, "vertex 4"},
	{"kind.col", "p edge 3 1\nq 1 2\n", 2, `got "q"`},

	{"half.txt", "1 2\n3", 2, "two vertices"},
	{"snap.txt", "# Nodes: 3 Edges: 3\n1 2\n2 3\n", 3, "after 2 of the header's 3"},
	{"out.konect", "% sym unweighted\n% 3 3 3\n1 2\n", 3, "cut off"},
	{"out.bipartite", "% bip unweighted\n1 1\n", 1, "bipartite"},
	{"title.txt", "My graph\n1 2\n2 3\n", 1, `"My" stands among`},
	{"counts.txt", "3 10\n" + strings.Repeat("1 2\n2 3\n", 5), 1, "seems to count"},
	{"error.txt", "1 2\n#DIV/0! 3\n", 2, "spreadsheet's error"},
	{"error-first.tsv", "#N/A\t2\n2\t3\n", 1, "spreadsheet's error"},
	{"error.csv", "x,y\na,#REF!\nb,#REF!\n", 2, "spreadsheet's error"},
	{"error.graph", "2 1\n#VALUE!\n1\n", 2, `got "#VALUE!"`},
	{"rounded.txt", "1 2\n1.23457E+11 2\n", 2, "lost its last digits"},
	{"hole.tsv", "a\tb\t1\n\tc\t2\n", 2, "empty cell"},
	{"gap.tsv", "a\t\t1\nb\tc\t2\n", 1, "empty cell"},
	{"title.tsv", "My graph\na\tb\n", 1, "title"},
	{"total.tsv", "a\tb\nb\tc\nTotal\t2\n", 3, "last row"},
	{"floats.txt", "1 2.0\n2 3.0\n", 1, "spell them alike"},

	{"one-column.csv", "x\na\n", 1, "two columns"},
	{"header-only.csv", "Source,Target\n", 1, "no edges"},
	{"numbers.csv", "1,2\n2,3\n", 1, "-format edgelist"},
	{"words.csv", "a,b\nb,c\n", 1, `"b" names a column`},
	{"no-source.csv", "Target,Weight\na,1\n", 1, "only one of"},
	{"hole.csv", "x,y\na,b\n\nc,\n", 4, `only "c"`},
	{"total.csv", "x,y\n1,2\n2,3\nTotal,5\n", 4, `"Total"`},
	{"comma.csv", "x,y\nPound, Ezra,b\n", 2, "3 cells"},
	{"open-quote.csv", "x,y\na,b\n\"c,d\ne,f\n", 3, "quote"},
	{"cut.csv", "x,y,z\na,b,1\nb,c", 3, "cut off"},

	{"absurd.mtx", banner + "2000000000 2000000000 1\n1 2 1\n", 2, "isolated"},
	{"absurd-entries.mtx", banner + "2000000000 2000000000 1000000000\n1 2 1\n", 3, "cut off"},
	{"absurd.graph", "2000000000 1000000000\n2\n1\n", 3, "cut off"},
	{"absurd-ncon.graph", "2 1 10 999999999999\n1 2\n", 2, "vertex weight"},
	{"absurd.col", "p edge 9000000000 1\ne 1 2\n", 1, "the limit is"},
	{"absurd-edges.col", "p edge 2 9000000000\n", 1, "the limit is"},
	{"overflow.col", "p edge 99999999999999999999 1\n", 1, "too large"},
}

func TestMalformedFilesGetLineAndCauseInLittleMemory(t *testing.T) {
	for _, c := range malformed {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Read(t.Context(), strings.NewReader(c.text), c.name, Auto)
		runtime.ReadMemStats(&after)

		place := fmt.Sprintf("%s:%d: ", c.name, c.line)
		if err == nil || !strings.HasPrefix(err.Error(), place) || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("got %v, want %s…%s…", err, place, c.cause)
		}
		if used := after.TotalAlloc - before.TotalAlloc; used > 4<<20 {
			t.Errorf("%s: allocated %d bytes", c.name, used)
		}
	}
}

type endless byte

func (e endless) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte{byte(e)}, len(p))), nil
}

func TestEndlessInputEnds(t *testing.T) {
	testkit.SkipUnderRace(t)
	src, err := newText(t.Context(), endless('1'))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := io.Copy(io.Discard, src); err == nil || !strings.Contains(err.Error(), "64 MiB") {
		t.Errorf("endless line: got %v", err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Read(ctx, endless('\n'), "x", Auto); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: got %v", err)
	}
}

// Some of the files are longer than the head that tells the format.
func TestRandomGraphsSurviveEveryFormat(t *testing.T) {
	for seed := range uint64(12) {
		rng := rand.New(rand.NewPCG(seed, 0))
		n := 20 + rng.IntN(2<<seed)
		rows := make([]map[int]bool, n+1)
		for v := range rows {
			rows[v] = map[int]bool{}
		}
		var mtx, dimacs, list, csv, metis strings.Builder
		entries := 0
		link := func(u, v int) {
			entries++
			fmt.Fprintf(&mtx, "%d %d 1.5\n", u, v)
			fmt.Fprintf(&dimacs, "e %d %d\n", u, v)
			fmt.Fprintf(&list, "%d %d\n", u, v)
			fmt.Fprintf(&csv, "%d,%d\n", u, v)
			if u != v {
				rows[u][v], rows[v][u] = true, true
			}
		}
		for v := range n {
			link(v+1, v+1) // makes the order of first appearance the numbers' own
		}
		for range 3 * n {
			link(1+rng.IntN(n), 1+rng.IntN(n))
		}
		var want []int32
		for _, row := range rows[1:] {
			for _, u := range slices.Sorted(maps.Keys(row)) {
				want = append(want, int32(u-1))
				fmt.Fprint(&metis, u, " ")
			}
			fmt.Fprintln(&metis)
		}

		for format, text := range map[Format]string{
			MatrixMarket: fmt.Sprintf("%s%d %d %d\n%s", banner, n, n, entries, &mtx),
			DIMACS:       fmt.Sprintf("p edge %d %d\n%s", n, entries, &dimacs),
			METIS:        fmt.Sprintf("%d %d\n%s", n, len(want)/2, &metis),
			EdgeList:     list.String(),
			CSV:          "u,v\n" + csv.String(),
		} {
			g, err := Read(t.Context(), strings.NewReader(text), "nameless", Auto)
			if err != nil {
				t.Fatalf("seed %d, %s: %v", seed, format, err)
			}
			if g.Vertices() != n || !slices.Equal(g.Adjacent, want) {
				t.Errorf("seed %d, %s: got another graph", seed, format)
			}
		}
	}
}

// TROUPE_GRAPHS names a folder of graph files, with an expected.tsv of file, format, vertices, edges.
func TestFolderOfRealFiles(t *testing.T) {
	dir := os.Getenv("TROUPE_GRAPHS")
	if dir == "" {
		t.Skip("TROUPE_GRAPHS is not set")
	}
	table, err := os.ReadFile(filepath.Join(dir, "expected.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range strings.Split(strings.TrimSpace(string(table)), "\n")[1:] {
		row := strings.Fields(line)
		content, err := os.ReadFile(filepath.Join(dir, row[0]))
		if err != nil {
			t.Fatal(err)
		}
		for name, format := range map[string]Format{row[0]: Auto, "nameless": Auto, "misnamed.csv": Format(row[1])} {
			g, err := Read(t.Context(), bytes.NewReader(content), name, format)
			if err != nil {
				t.Errorf("%s: %v", row[0], err)
			} else if got, want := fmt.Sprint(g.Vertices(), g.Edges()), row[2]+" "+row[3]; got != want {
				t.Errorf("%s as %s: got %s, want %s", row[0], name, got, want)
			}
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range wellFormed {
		f.Add(c.name, c.text)
	}
	for _, c := range malformed {
		f.Add(c.name, c.text)
	}
	f.Fuzz(func(t *testing.T, name, text string) {
		g, err := Read(t.Context(), strings.NewReader(text), name, Auto)
		if err != nil {
			if e, ok := errors.AsType[*Error](err); !ok || e.Line < 1 {
				t.Fatalf("an error without a line: %v", err)
			}
			return
		}
		for v := range g.Vertices() {
			for _, u := range g.Neighbors(v) {
				if _, back := slices.BinarySearch(g.Neighbors(int(u)), int32(v)); !back || int(u) == v {
					t.Fatalf("%d-%d is a loop or has one end", v, u)
				}
			}
		}
	})
}
