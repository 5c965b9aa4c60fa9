package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func serve(t *testing.T, files map[string]string, shards int, viaNATS bool) string {
	t.Helper()
	folder := fstest.MapFS{}
	for path, text := range files {
		folder[path] = &fstest.MapFile{Data: []byte(text)}
	}
	cluster := troupetest.NewCluster(t, 1, func(cfg *natsbus.Config) { cfg.ViaNATS, cfg.DeadAfter = viaNATS, time.Minute })
	idx, err := newIndex(t.Context(), cluster.System(0), folder, shards)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(handler(idx))
	t.Cleanup(server.Close)
	return server.URL
}

func get(ctx context.Context, server, query string) (hits []Hit, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server+"/search?"+query, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", resp.Status, body)
	}
	return hits, json.Unmarshal(body, &hits)
}

func mustGet(t *testing.T, server, query string) []Hit {
	t.Helper()
	hits, err := get(t.Context(), server, query)
	if err != nil {
		t.Fatal(err)
	}
	return hits
}

func TestScoreIsBM25OverAllShards(t *testing.T) {
	server := serve(t, map[string]string{"a": "cat cat dog", "b": "dog", "c": "fish fish"}, 3, false)
	// One of three files has the word, twice, and is one and a half times as long as the average.
	want := math.Log(1+2.5/1.5) * 2 * 2.2 / (2 + 1.2*(0.25+0.75*1.5))
	if hits := mustGet(t, server, "q=cat"); len(hits) != 1 || hits[0].Path != "a" || math.Abs(hits[0].Score-want) > 1e-12 {
		t.Errorf("got %v, want a with %v", hits, want)
	}
	if hits := mustGet(t, server, "q=bird"); hits == nil || len(hits) > 0 {
		t.Errorf("got %#v, want an empty list", hits)
	}
}

func TestHitsDoNotDependOnShardsOrLoad(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	phrase := func(n int) (text string) {
		for range n {
			text += fmt.Sprintf("w%d ", rng.IntN(1+rng.IntN(60)))
		}
		return text
	}
	files := map[string]string{}
	for i := range 200 {
		files[fmt.Sprintf("d%d/f%d.txt", i%7, i)] = phrase(rng.IntN(30))
	}
	one := serve(t, files, 1, false)
	queries, want := make([]string, 20), make([][]Hit, 20)
	for i := range queries {
		queries[i] = "q=" + url.QueryEscape("w0 "+phrase(i%4))
		if want[i] = mustGet(t, one, queries[i]); len(want[i]) != 10 {
			t.Fatalf("%s has %d hits", queries[i], len(want[i]))
		}
	}

	for _, server := range []string{one, serve(t, files, 3, false), serve(t, files, 16, false), serve(t, files, 3, true)} {
		var clients sync.WaitGroup
		for client := range 64 {
			clients.Go(func() {
				for round := range testkit.Size(2, 4) {
					i := (client + round) % len(queries)
					ctx, cancel := context.WithCancel(t.Context())
					if client%4 == 0 {
						time.AfterFunc(time.Duration(client*round)*100*time.Microsecond, cancel)
					}
					if hits, err := get(ctx, server, queries[i]); !slices.Equal(hits, want[i]) && (err == nil || ctx.Err() == nil) {
						t.Errorf("%s: got %v, %v; want %v", queries[i], hits, err, want[i])
					}
					cancel()
				}
			})
		}
		clients.Wait()
	}
}

func TestReplicasGiveTheHitsOfOneProcessAsTheyComeAndGo(t *testing.T) {
	files, folder := map[string]string{}, fstest.MapFS{}
	for i := range 20 {
		path := fmt.Sprint("f", i)
		files[path] = strings.Repeat("cat ", i%5) + strings.Repeat("dog ", 1+i%3)
		folder[path] = &fstest.MapFile{Data: []byte(files[path])}
	}
	want := mustGet(t, serve(t, files, 1, false), "q=cat")
	cluster := troupetest.NewCluster(t, 3, func(cfg *natsbus.Config) { cfg.DeadAfter = time.Minute })
	var replicas []*index
	check := func() {
		t.Helper()
		for _, idx := range replicas {
			if hits, err := idx.search(t.Context(), Query{[]string{"cat"}, 10}); err != nil || !slices.Equal(hits, want) {
				t.Fatalf("with %d replicas: got %v, %v; want %v", len(replicas), hits, err, want)
			}
		}
	}
	for node := range 3 {
		idx, err := newIndex(t.Context(), cluster.System(node), folder, 5, actor.Name("search"))
		if err != nil {
			t.Fatal(err)
		}
		replicas = append(replicas, idx)
		check()
	}
	for node := range 2 {
		if err := cluster.System(node).Shutdown(t.Context()); err != nil {
			t.Fatal(err)
		}
		replicas = replicas[1:]
		check()
	}
}

func TestFilesAsUsersSaveThem(t *testing.T) {
	server := serve(t, map[string]string{
		"clean":      "café au lait\n",
		"windows":    "\ufeffCAFÉ\r\n\r\nau\tlait",
		"decomposed": "cafe\u0301, au lait.",
		"utf16":      "\xff\xfec\x00a\x00f\x00\xe9\x00 \x00a\x00u\x00 \x00l\x00a\x00i\x00t\x00",
		"binary":     "café\x00",
		".git/x":     "café",
	}, 2, false)
	hits := mustGet(t, server, "q=Caf%C3%A9")
	if len(hits) != 4 || hits[0].Score != hits[3].Score {
		t.Errorf("got %v, want four equal scores", hits)
	}
}

func TestBadQueriesAreExplained(t *testing.T) {
	server := serve(t, map[string]string{"a": "cat"}, 1, false)
	for query, want := range map[string]string{"": "0 different words", "q=...": "0 different words", "q=a&n=0": "from 1 to", "q=a&n=x": "from 1 to"} {
		if _, err := get(t.Context(), server, query); err == nil || !strings.Contains(err.Error(), "400") || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", query, err)
		}
	}
}

func TestRunServesAFolderUntilCancelled(t *testing.T) {
	folder := t.TempDir()
	if err := run(t.Context(), folder, 2, "127.0.0.1:0", io.Discard); err == nil || !strings.Contains(err.Error(), "no text files") {
		t.Errorf("an empty folder: got %v", err)
	}
	if err := os.WriteFile(filepath.Join(folder, "a.txt"), []byte("cat"), 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	output, out := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		defer out.Close()
		ended <- run(ctx, folder, 2, "127.0.0.1:0", out)
	}()
	line, err := bufio.NewReader(output).ReadString('\n')
	if err != nil {
		t.Fatal(<-ended)
	}
	if hits := mustGet(t, regexp.MustCompile(`http://[^/]+`).FindString(line), "q=cat"); len(hits) != 1 || hits[0].Path != "a.txt" {
		t.Errorf("got %v", hits)
	}
	cancel()
	if err := <-ended; err != nil {
		t.Error(err)
	}
}
