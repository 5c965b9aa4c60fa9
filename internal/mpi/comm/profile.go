package comm

import (
	"errors"
	"maps"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/report/timing"
	"github.com/troupe/troupe/internal/rt/bubble"
	"github.com/troupe/troupe/internal/rt/cpus"
	"github.com/troupe/troupe/natsbus"
)

// A profile is one process's share of a job's. Each node gives its part to the coordinator just before it
// says that it is done, so the end of the job waits for nothing more.
type profile struct {
	*timing.Recorder
	clocks []timing.PeerClock // by node index
	before timing.Process     // as the job began
	stats  natsbus.Stats      // likewise

	// Guarded by job.mu.
	parts  map[*peer]timing.Part // this node's, once its ranks have returned, and those that it was given
	sentTo *peer
}

func newProfile(j *Job, members *roster) *profile {
	var local []int
	for rank, m := range members.members {
		if m.slot >= 0 {
			local = append(local, rank)
		}
	}
	return &profile{
		Recorder: timing.NewRecorder(len(members.members), local), clocks: make([]timing.PeerClock, len(j.peers)),
		before: thisProcess(), stats: j.node.bus.Stats(), parts: map[*peer]timing.Part{},
	}
}

func thisProcess() timing.Process {
	host, _ := os.Hostname() // without one, all nodes seem to share a host
	p := timing.Process{Host: host, PID: os.Getpid(), CPUs: runtime.NumCPU(), Threads: runtime.GOMAXPROCS(0)}
	if !bubble.Inside() { // real times say nothing beside those of a fake clock
		p.Used, p.Queued = cpus.Used(), cpus.Queued()
	}
	return p
}

// stamp returns what a packet to the peer says of when it was sent, where 0 is nothing. It may send a
// probe ahead.
func (p *peer) stamp(at time.Duration) uint64 {
	if at == 0 || p.Foreign() {
		return 0
	}
	if p.job.profile.clocks[p.Index()].ProbeDue(at) {
		p.probe(probeAnswers)
	}
	return uint64(at)
}

// sentAt takes the stamp of a packet that has come from the peer just now. The job must have a profile.
func (p *peer) sentAt(stamp uint64, bytes int) (sent, now time.Duration) {
	if now = p.job.profile.Now(); stamp == 0 || p.Foreign() {
		return now, now
	}
	return p.job.profile.clocks[p.Index()].Observe(time.Duration(stamp), now, bytes), now
}

// probeAnswers is how often a probe goes back and forth after the first, so that both sides hear a fresh lead.
const probeAnswers = 2

func (p *peer) probe(answers int) {
	lead, known := p.job.profile.clocks[p.Index()].Lead()
	body := wire.AppendBool(wire.AppendID(wire.AppendInt(nil, answers), uint64(lead)), known)
	p.tell(packetProbe, wire.AppendUint(body, uint64(p.job.profile.Now())))
}

func (p *peer) hearProbe(r *wire.Reader) {
	answers, lead, known, stamp := r.Below(probeAnswers+1), time.Duration(r.ID()), r.Bool(), r.Uint()
	if r.Err() != nil || p.job.profile == nil || p.Foreign() {
		return
	}
	if p.sentAt(stamp, 0); known {
		p.job.profile.clocks[p.Index()].Hear(lead)
	}
	if answers > 0 {
		p.probe(answers - 1)
	}
}

// part describes this node's share of the job so far.
func (j *Job) part() timing.Part {
	part := timing.Part{
		Job: j.spec.Name, Run: j.run.id, Size: len(j.roster.members), Node: j.self.Index(), Failed: j.failure.Load() != nil,
		Process: thisProcess(),
	}
	part.Process.Used -= j.profile.before.Used
	part.Process.Queued = max(part.Process.Queued-j.profile.before.Queued, 0)
	j.profile.Fill(&part)
	stats := j.node.bus.Stats()
	for i, p := range j.peers {
		part.Nodes = append(part.Nodes, p.node.Name)
		if p.sent.Load()+p.received.Load() == 0 {
			continue
		}
		bytes, path := stats.Links[p.node].Bytes, stats.Paths[p.node]
		bytes -= min(bytes, j.profile.stats.Links[p.node].Bytes)
		l := timing.Link{Peer: i, Messages: p.sent.Load(), Bytes: int64(bytes), Direct: path.Direct, Reason: path.Reason}
		l.RoundTrip, l.Rate = j.profile.clocks[i].Best()
		part.Links = append(part.Links, l)
	}
	return part
}

// handInPart makes this node's part once its ranks have returned, and gives it to each coordinator in turn.
// The caller holds j.mu.
func (j *Job) handInPart() {
	p := j.profile
	if p == nil || !j.view.Idle() {
		return
	}
	part, made := p.parts[j.self]
	if !made {
		part = j.part()
		part.Ended, part.Failed = true, part.Failed || j.view.Err() != nil
		p.parts[j.self] = part
	}
	if to := j.view.Coordinator(); j.spec.Profile != nil && to != j.self && to != p.sentTo {
		p.sentTo = to
		if body, err := codec.Append(nil, part); err == nil { // or else the report says that it is missing
			to.tell(packetProfile, body)
		}
	}
}

// hearPart is called with j.mu held.
func (j *Job) hearPart(from *peer, r *wire.Reader) {
	var part timing.Part
	switch {
	case j.spec.Profile == nil:
		j.node.log.Warn("troupe: no profile is written, since this node would write it and lacks TROUPE_PROFILE: set it on every node", "job", j.spec.Name, "set_on", from.node.Name)
	case from.Foreign() || codec.Unmarshal(r.Rest(), &part) != nil:
		r.Reject()
	default:
		j.profile.parts[from] = part
	}
}

// endProfile delivers the profile of a job that has returned err.
func (j *Job) endProfile(err error) {
	j.mu.Lock()
	own := j.profile.parts[j.self]
	own.Failed = own.Failed || err != nil
	j.profile.parts[j.self] = own
	parts := slices.Collect(maps.Values(j.profile.parts))
	// A node that is left alone must not replace the report of those that went on, or ended, without it.
	reports := j.view.Coordinates() && !errors.Is(err, natsbus.ErrEvicted) &&
		!slices.ContainsFunc(j.peers[:j.self.Index()], func(p *peer) bool { return p.Gone() })
	j.mu.Unlock()

	j.node.profiles.keep(own)
	if reports && j.spec.Profile != nil {
		j.spec.Profile(parts)
	}
}

// keptProfiles holds the parts of jobs that have ended, until a tool takes them.
type keptProfiles struct {
	wanted atomic.Bool

	mu    sync.Mutex
	parts []timing.Part
}

const mostKeptProfiles = 16

func (k *keptProfiles) keep(part timing.Part) {
	if !k.wanted.Load() {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.parts = append(k.parts, part); len(k.parts) > mostKeptProfiles {
		k.parts = slices.Delete(k.parts, 0, 1)
	}
}

// ProfileJobs gives every later job a profile, for EndedProfiles and RunningProfiles.
func (n *Node) ProfileJobs() { n.profiles.wanted.Store(true) }

// EndedProfiles returns this node's parts of the jobs that have ended since the last call.
func (n *Node) EndedProfiles() (parts []timing.Part) {
	n.profiles.mu.Lock()
	defer n.profiles.mu.Unlock()
	parts, n.profiles.parts = n.profiles.parts, nil
	return parts
}

// RunningProfiles returns this node's parts, so far, of the other jobs.
func (n *Node) RunningProfiles() (parts []timing.Part) {
	for _, j := range n.allJobs() {
		if j.profile != nil && j.profile.Started() {
			parts = append(parts, j.part())
		}
	}
	return parts
}
