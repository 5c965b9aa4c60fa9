//go:build linux

package faults

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime"
	"slices"
	"testing"
	"time"
)

var (
	rounds = flag.Int("rounds", 0, "run the suite, with `N` seeded rounds")
	seed   = flag.Uint64("seed", 1, "the seed of the first round")
	only   = flag.String("scenario", "", "run only the scenarios that match `REGEXP`")
	links  = flag.String("direct", "", "turn direct links `on` or off in every round that may have either, and not by its seed")
)

// scenarios take turns in the rounds. One that is listed twice comes twice as often.
var scenarios = []scenario{
	{"kill", killNode},
	{"pause", pauseNode},
	{"cut", cutNode},
	{"split", splitCluster},
	{"server-killed", endure(killServer)},
	{"kill-twice", killTwoNodes},
	{"short-partition", endure(partitionBriefly)},
	{"kill", killNode},
	{"server-restarted", endure(restartServers)},
	{"pause", pauseNode},
	{"lame-duck", endure(retireServer)},
	{"cut", cutNode},
	{"lossy", endure(loseAndDelay)},
	{"split", splitCluster},
	{"small-payload", endure(shrinkPayload)},
	{"kill-fragile", killNodeOfFragileJob},
	{"kill-many", killManyNodes},
	{"borderline", partitionForAboutDeadAfter},
	{"direct-dropped", endure(closeDirectPort("drop", "check the firewall"))},
	{"direct-rejected", endure(closeDirectPort("reject with tcp reset", "connection refused"))},
	{"direct-reset", endure(resetDirect)},
	{"direct-black-hole", endure(blackHoleDirect)},
	{"direct-wrong-node", endure(shareAddress)},
	{"direct-nat", endure(hideBehindNAT)},
	{"direct-nats-cut", cutNodeFromNATS},
	{"heat-recover", withLoss(recoverHeat)},
	{"heat-restarts", withLoss(restartHeat)},
	{"pool-rolling", rollPool},
	{"pool-kill", killPoolHost},
	{"pool-pause", pausePoolHost},
	{"pool-cut", cutPoolHost},
	{"pool-server-killed", killPoolServer},
	{"pool-together", askPoolTogether},
	{"pool-sweep", killSweepWorkers},
	{"pool-versions", mixVersions},
	{"pool-bad-release", rollBadRelease},
	{"pool-restart", restartPoolHost},
	{"bank-kill", bank(killTeller)},
	{"bank-pause", bank(pauseTeller)},
	{"bank-cut", bank(cutTeller)},
	{"bank-leader-killed", bank(killLeader)},
	{"bank-leader-cut", bank(splitWithLeader)},
	{"bank-restart", bank(restartBank)},
}

// programs are what the test binary runs in place of the tests when [host.run] starts it. Each is given
// its arguments as JSON.
var programs = map[string]func(args []byte) error{
	"server":   program(serve),
	"steady":   program(steady),
	"survivor": program(survivor),
	"load":     program(load),
	"replica":  program(replica),
	"member":   program(member),
	"client":   program(client),
	"release":  program(release),
	"teller":   program(teller),
	"customer": program(customer),
}

// The main thread must stay in its namespace, since it stands for the process.
func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) {
	if name := os.Getenv(programVariable); name != "" {
		runProgram(name)
	}
	m.Run()
	_ = os.RemoveAll(heatFolder) // it is temporary
}

type scenario struct {
	name string
	run  func(*round)
}

// A round is a network with a cluster on it, and the source of a scenario's choices.
type round struct {
	*testing.T
	*rand.Rand
	*network
	servers []*natsServer

	direct       bool // the nodes have direct links on
	directListen string
}

func newRound(t *testing.T, seed uint64) *round {
	t.Helper()
	direct, ok := map[string]bool{"": rand.New(rand.NewPCG(seed, 1)).IntN(2) == 0, "on": true, "off": false}[*links]
	if !ok {
		t.Fatalf("-direct is %q: give on or off", *links)
	}
	return &round{T: t, Rand: rand.New(rand.NewPCG(seed, 0)), network: newNetwork(t), direct: direct}
}

// between returns a random time from lo up to hi.
func (r *round) between(lo, hi time.Duration) time.Duration {
	return lo + time.Duration(r.Int64N(int64(hi-lo)))
}

func TestRounds(t *testing.T) {
	needSuite(t)
	pattern, err := regexp.Compile(*only)
	if err != nil {
		t.Fatalf("-scenario: %v", err)
	}
	chosen := slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return !pattern.MatchString(s.name) })
	if len(chosen) == 0 {
		t.Fatalf("-scenario: %q matches none", *only)
	}
	for i := range uint64(*rounds) {
		seed := *seed + i
		s := chosen[seed%uint64(len(chosen))]
		t.Run(fmt.Sprintf("%d-%s", seed, s.name), func(t *testing.T) {
			t.Parallel()
			defer func() {
				if t.Failed() {
					t.Logf("to repeat: go test ./faults -v -run Rounds -rounds 1 -seed %d -scenario '^%s$' -direct '%s'", seed, s.name, *links)
				}
			}()
			s.run(newRound(t, seed))
		})
	}
}

func needSuite(t *testing.T) {
	t.Helper()
	if *rounds <= 0 {
		t.Skip("the fault suite runs only with -rounds")
	}
	if os.Geteuid() != 0 {
		t.Skip("network namespaces need root")
	}
	needTools(t, "ip", "nft")
}

func needTime(t *testing.T) {
	t.Helper()
	if needSuite(t); testing.Short() {
		t.Skip("too heavy for -short")
	}
}
