// Kmeans clusters points, and outlives the loss of nodes: it shrinks, admits a replacement, and ends
// with the centres of an undisturbed run.
//
//	kmeans [-ranks N] [-points N] [-k N] [-steps N] [-crash STEP] [-respawn] [-wait D] [-name NAME]
//	kmeans -replace [-ranks N] [-wait D] [-name NAME]
//
// To see it happen, and then to compare:
//
//	TROUPE_DEAD_AFTER=1s troupe run -survive -nodes 3 kmeans -ranks 6 -crash 20 -respawn
//	kmeans
//
// The algorithm is in kmeans.go, and all that has to do with failure in recover.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

type job struct {
	name    string
	wait    time.Duration
	crashAt int
	crash   func()          // nil but on the rank that is to crash
	respawn func(ranks int) // or nil
	stdout  io.Writer
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("kmeans: ")
	j := job{stdout: os.Stdout}
	ranks := flag.Int("ranks", 0, "run `N` ranks (default: TROUPE_RANKS, or one for each CPU)")
	points := flag.Int("points", 1_000_000, "cluster `N` points")
	clusters := flag.Int("k", 8, "find `N` centres")
	steps := flag.Int("steps", 50, "take `N` steps")
	replace := flag.Bool("replace", false, "join a run that has lost a node, at the server that NATS_URL names")
	respawn := flag.Bool("respawn", false, "after a loss, start the replacement on this host")
	flag.IntVar(&j.crashAt, "crash", -1, "kill the last node after `STEP` steps")
	flag.DurationVar(&j.wait, "wait", 10*time.Second, "wait `D` for a replacement, or as one for a run")
	flag.StringVar(&j.name, "name", "kmeans", "meet replacements under `NAME`")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		log.Fatalf("unexpected argument %q; see -help", flag.Arg(0))
	case *clusters < 1 || *clusters > *points:
		log.Fatalf("-k must be from 1 to the number of points, %d, not %d", *points, *clusters)
	case *steps < 0:
		log.Fatalf("-steps must be 0 or more, not %d", *steps)
	}
	if *respawn {
		j.respawn = j.startReplacement
	}

	var err error
	if *replace {
		err = j.runReplacement(context.Background(), *ranks)
	} else {
		err = embedded.Run(context.Background(), *ranks, func(ctx context.Context, world *topology.Comm) error {
			j := j
			if world.Rank() == world.Size()-1 {
				j.crash = func() { log.Fatalf("%s crashes, without a word to the others", world.Node(world.Rank())) }
			}
			return j.solve(ctx, world, newModel(*points, *clusters, *steps))
		}, topology.Survive())
	}
	if err != nil {
		log.Fatal(err)
	}
}

// runReplacement is a job of its own, whatever the environment says of the one that it joins.
func (j *job) runReplacement(ctx context.Context, ranks int) error {
	cfg, err := embedded.FromEnv()
	if err != nil {
		return err
	}
	if cfg.URL == "" {
		return errors.New("-replace needs NATS_URL, the server of the run to join")
	}
	node, err := embedded.Start(ctx, cfg)
	if err != nil {
		return err
	}
	if ranks == 0 {
		ranks = runtime.GOMAXPROCS(0)
	}
	return errors.Join(topology.Run(ctx, node.System(), ranks, j.replace), node.Close(ctx))
}

func (j *job) startReplacement(ranks int) {
	self, err := os.Executable()
	if err == nil {
		cmd := exec.Command(self, "-replace", "-respawn", "-ranks", strconv.Itoa(ranks), "-name", j.name, "-wait", j.wait.String())
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		err = cmd.Start()
	}
	if err != nil {
		log.Printf("cannot start a replacement: %v", err)
	}
}

func (j *job) print(m model) error {
	var text strings.Builder
	for _, centre := range m.Centres {
		fmt.Fprintln(&text, centre.X, centre.Y)
	}
	_, err := io.WriteString(j.stdout, text.String())
	return err
}
