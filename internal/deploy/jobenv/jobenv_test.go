package jobenv

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/testing/testkit"
)

func read(variables ...string) (Job, error) {
	env := map[string]string{}
	for _, v := range variables {
		name, value, _ := strings.Cut(v, "=")
		env[name] = value
	}
	return Read(func(name string) string { return env[name] })
}

func TestEnvironIsReadBack(t *testing.T) {
	for _, job := range []Job{
		{Name: "a b", Nodes: 3, Node: AnyNode},
		{Name: "j", Nodes: 2, Node: 1, Ranks: 7, Slots: []int{4, 0}},
		{Name: "j", Nodes: 2, Place: []Place{{1, "0:1;1:0-2"}, {0, ""}}},
	} {
		if got, err := read(job.Environ()...); err != nil || !reflect.DeepEqual(got, job) {
			t.Errorf("got %+v, %v; want %+v", got, err, job)
		}
	}
}

func TestLargestPlacementFitsInVariables(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	job := Job{Name: "j", Nodes: 16, Place: make([]Place, testkit.Full(120_000, MaxRanks))}
	for rank := range job.Place {
		job.Place[rank].Node = rng.IntN(job.Nodes)
	}
	env := job.Environ()
	if slices.ContainsFunc(env, func(v string) bool { return len(v) >= 32<<10 }) || len(strings.Join(env, " ")) > 1<<20 {
		t.Errorf("%d variables have %d bytes", len(env), len(strings.Join(env, " ")))
	}
	if got, err := read(env...); err != nil || !slices.Equal(got.Place, job.Place) {
		t.Errorf("got %d places, %v", len(got.Place), err)
	}
	if _, err := read(append(env, "TROUPE_PLACE_3=")...); err == nil || !strings.Contains(err.Error(), "TROUPE_PLACE_0") {
		t.Errorf("without a piece, got %v", err)
	}
}

func TestSchedulersGiveTheIndex(t *testing.T) {
	for env, want := range map[string]int{
		"TROUPE_JOB=j TROUPE_NODES=4 SLURM_PROCID=2":               2,
		"TROUPE_JOB=j TROUPE_NODES=4 JOB_COMPLETION_INDEX=3":       3,
		"TROUPE_JOB=j TROUPE_NODES=4 SLURM_PROCID=9 TROUPE_NODE=0": 0,
		"SLURM_PROCID=9": AnyNode,
	} {
		if job, err := read(strings.Fields(env)...); err != nil || job.Node != want {
			t.Errorf("%s: got node %d, %v", env, job.Node, err)
		}
	}
}

func TestBadVariablesAreNamed(t *testing.T) {
	for env, want := range map[string]string{
		"TROUPE_JOB=j":                               "TROUPE_NODES is not",
		"TROUPE_NODES=2":                             "TROUPE_JOB is not",
		"TROUPE_NODE=0":                              "TROUPE_NODE is set",
		"TROUPE_JOB=j TROUPE_NODES=0":                `TROUPE_NODES has "0"`,
		"TROUPE_RANKS=many":                          `TROUPE_RANKS has "many"`,
		"TROUPE_RANKS=2000000":                       "to 1048576",
		"TROUPE_SLOTS=1,2":                           `TROUPE_SLOTS has "1,2"`,
		"TROUPE_PLACE=1":                             `TROUPE_PLACE has "1"`,
		"TROUPE_PLACE=0@x":                           `TROUPE_PLACE: slot "x"`,
		"TROUPE_PLACE=0 TROUPE_SLOTS=1":              "unset one",
		"TROUPE_JOB=j TROUPE_NODES=2 TROUPE_SLOTS=1": "one for each node",
		"TROUPE_JOB=j TROUPE_NODES=2 TROUPE_NODE=2":  `TROUPE_NODE has "2"`,
		"TROUPE_JOB=j TROUPE_NODES=2 SLURM_PROCID=2": `SLURM_PROCID has "2"`,
	} {
		if _, err := read(strings.Fields(env)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", env, err, want)
		}
	}
}

func TestFillGivesWhatDealingSlotBySlotWould(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		slots := make([]int, 1+rng.IntN(5))
		var deal []int
		for node := range slots {
			slots[node] = 1 + rng.IntN(4)
			deal = append(deal, slices.Repeat([]int{node}, slots[node])...)
		}
		size := rng.IntN(40)
		want := slices.Repeat(deal, 40)[:size]
		slices.Sort(want)
		if got := Fill(slots, size); !slices.Equal(got, want) {
			t.Fatalf("Fill(%v, %d) = %v, want %v", slots, size, got, want)
		}
	}
}

func TestNodesOnTheSameCPUsDivideThem(t *testing.T) {
	got := Share([]Hardware{{5, "a"}, {8, "b"}, {5, "a"}, {1, "c"}, {1, "c"}})
	if want := []int{3, 8, 2, 1, 1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
