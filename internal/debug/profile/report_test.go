package profile_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/debug/profile"
	"github.com/troupe/troupe/internal/report/timing"
	"github.com/troupe/troupe/internal/testing/testkit"
)

const oddName = "<b x='\"\x1b[2J\u202e\n"

// randomParts describes a job whose every name is oddName, and some of whose nodes are missing.
func randomParts(random *rand.Rand, size, nodes, lines int) (parts []timing.Part) {
	upTo := func(d time.Duration) time.Duration {
		return time.Duration(random.Int64N(int64(d)+1)) * time.Duration(random.IntN(2))
	}
	names := make([]string, nodes)
	for node := range names {
		names[node] = fmt.Sprint(oddName, node)
	}
	for node := range nodes {
		p := timing.Part{Job: oddName, Size: size, Nodes: names, Node: node, Ended: random.IntN(20) > 0}
		p.Process = timing.Process{Host: oddName, PID: node, CPUs: 2, Threads: 2, Used: upTo(time.Second)}
		for line := range lines {
			p.Lines = append(p.Lines, timing.Line{
				Site: timing.Site{Call: "send", Line: fmt.Sprint(oddName, ":", line), Comm: oddName},
				Late: map[int]time.Duration{random.IntN(size): upTo(time.Second)},
			})
		}
		for rank := node; rank < size; rank += nodes {
			ran := upTo(time.Second)
			for i := range p.Lines {
				row := timing.Row{Rank: rank, Calls: random.Int64N(3) * 999, Bytes: random.Int64N(2) << 32, Waiting: upTo(time.Second), Moving: upTo(time.Second)}
				row.Route = timing.Route{From: random.IntN(size), To: rank}
				p.Lines[i].Rows, ran = append(p.Lines[i].Rows, row), ran+row.Waiting+row.Moving
			}
			p.Ranks = append(p.Ranks, timing.RankTime{Rank: rank, Time: ran})
			block := timing.BlockSize(size)
			p.Flows = append(p.Flows, timing.Flow{Route: timing.Route{From: rank / block, To: random.IntN(size) / block}, Messages: 1, Bytes: random.Int64N(3)})
		}
		for peer := range nodes {
			p.Links = append(p.Links, timing.Link{Peer: peer, Messages: 1, Bytes: 1 << 30, Reason: fmt.Sprint(oddName, peer), RoundTrip: upTo(time.Second)})
		}
		if node == 0 || random.IntN(10) > 0 {
			parts = append(parts, p)
		}
	}
	return parts
}

func TestEveryFormHoldsForAnyJob(t *testing.T) {
	testkit.SkipUnderRace(t)
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		size, nodes, lines := 1+random.IntN(9), 1+random.IntN(5), random.IntN(4)
		if seed == 0 {
			size, nodes, lines = 5000, 20, 30
		}
		r := profile.New(randomParts(random, size, nodes, lines))
		text, page := string(r.Text()), string(r.HTML())
		if strings.Count(text, "\n") > 24 || !strings.HasPrefix(text, r.Verdict+"\n") {
			t.Errorf("seed %d: the text does not fit a screen, or open with its verdict:\n%s", seed, text)
		}
		for line := range strings.Lines(text[strings.Index(text, "moving data\n\n"):]) {
			if len([]rune(line)) > 121 {
				t.Errorf("seed %d: a row is too wide: %s", seed, line)
			}
		}
		if len(page) > 1<<20 || strings.Contains(page, "<b ") {
			t.Errorf("seed %d: the page has %d bytes, or a name as markup", seed, len(page))
		}
		if !json.Valid(r.JSON()) {
			t.Errorf("seed %d: the JSON is %q", seed, r.JSON())
		}
		for _, bad := range []string{"\x1b", "\u202e", "NaN", "Inf", "%!"} {
			if strings.Contains(text+page+string(r.JSON()), bad) {
				t.Errorf("seed %d: a form has %q:\n%s", seed, bad, text)
			}
		}
	}
}

func TestARightToLeftNameLeavesTheTextAfterItInOrder(t *testing.T) {
	r := profile.New([]timing.Part{{Job: "שלום עולם", Size: 4, Nodes: []string{"a"}}})
	if !strings.Contains(string(r.HTML()), "job שלום עולם\u200e, 4 ranks") {
		t.Errorf("got %s", r.HTML())
	}
}

func TestARankThatIsHardlyWaitedForIsNotBlamed(t *testing.T) {
	p := timing.Part{Size: 3, Nodes: []string{"a"}, Ended: true}
	line := timing.Line{Late: map[int]time.Duration{0: time.Millisecond, 1: 4 * time.Second}}
	for rank, waiting := range []time.Duration{0, time.Second, 3 * time.Second} {
		p.Ranks = append(p.Ranks, timing.RankTime{Rank: rank, Time: 4 * time.Second})
		line.Rows = append(line.Rows, timing.Row{Rank: rank, Calls: 1, Waiting: waiting})
	}
	p.Lines = append(p.Lines, line)
	if r := profile.New([]timing.Part{p}); !strings.Contains(r.Verdict, "for rank 1") {
		t.Errorf("got %s", r.Text())
	}
}

// A busy host makes even a link's best round trip long, but not as long as a huge message takes.
func TestALongRoundTripDoesNotExplainAHugeMessage(t *testing.T) {
	var parts []timing.Part
	for node := range 2 {
		row := timing.Row{Rank: node, Calls: 1, Bytes: 1 << 30, Moving: 5 * time.Second, Route: timing.Route{From: 0, To: 1}}
		parts = append(parts, timing.Part{
			Size: 2, Nodes: []string{"a", "b"}, Node: node, Ended: true,
			Ranks: []timing.RankTime{{Rank: node, Time: row.Moving}},
			Lines: []timing.Line{{Rows: []timing.Row{row}}},
			Links: []timing.Link{{Peer: 1 - node, Messages: 1, RoundTrip: 50 * time.Millisecond}},
		})
	}
	if r := profile.New(parts); len(r.Findings) != 1 || r.Findings[0].Cause != profile.LargeMessages {
		t.Errorf("got %s", r.Text())
	}
}

// Ranks that take turns on the cores wait for each other, whatever the program does.
func TestAFullHostIsNotTakenForUnevenWork(t *testing.T) {
	for want, spent := range map[string][2]time.Duration{
		"host a has 2 cores for 6 ranks, so":             {6 * time.Second, 0},
		"host a has 2 cores for 6 ranks and other work,": {time.Second, 5 * time.Second},
		"late in turn": {},
	} {
		used := spent[0]
		p := timing.Part{Size: 6, Nodes: []string{"a"}, Ended: true, Process: timing.Process{Host: "a", CPUs: 2, Threads: 2, Used: used, Queued: spent[1]}}
		line := timing.Line{Site: timing.Site{Call: "barrier"}, Late: map[int]time.Duration{}}
		for rank := range p.Size {
			p.Ranks = append(p.Ranks, timing.RankTime{Rank: rank, Time: 3 * time.Second})
			line.Rows = append(line.Rows, timing.Row{Rank: rank, Calls: 10, Waiting: time.Second, Moving: time.Second})
			line.Late[rank] = time.Second
		}
		p.Lines = append(p.Lines, line)
		if r := profile.New([]timing.Part{p}); !strings.Contains(string(r.Text()), want) || (len(r.Findings) == 0) != (used > 0) {
			t.Errorf("want %q in:\n%s", want, r.Text())
		}
	}
}

func TestRanksOfALostNodeAreNotCompared(t *testing.T) {
	for slowest, want := range map[time.Duration]string{4 * time.Second: "", 8 * time.Second: "2.0 times as long as the others"} {
		var parts []timing.Part
		for node, computing := range []time.Duration{slowest, 4 * time.Second, time.Millisecond} {
			const waiting = 4 * time.Second
			parts = append(parts, timing.Part{
				Size: 3, Nodes: []string{"a", "b", "c"}, Node: node, Ended: node < 2,
				Ranks: []timing.RankTime{{Rank: node, Time: computing + waiting}},
				Lines: []timing.Line{{
					Site: timing.Site{Call: "barrier"}, Late: map[int]time.Duration{0: waiting},
					Rows: []timing.Row{{Rank: node, Calls: 1, Waiting: waiting}},
				}},
			})
		}
		r := profile.New(parts)
		if r.Failed || !strings.Contains(r.Verdict, want) || strings.Contains(r.Verdict, "as long as") != (want != "") {
			t.Errorf("got %s", r.Text())
		}
		if parts[0].Failed = true; !profile.New(parts).Failed {
			t.Error("a job whose survivor has failed has not")
		}
	}
}
