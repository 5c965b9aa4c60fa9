package comm

import (
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/natsbus"
)

// A node that others have given up may be running all the same: it was paused, or cut off. To it,
// it is they who have gone. What is here tells it the truth, and keeps it from blaming them.

// linkEnded handles the end of the link to a peer. The caller holds j.mu.
func (j *Job) linkEnded(p *peer, err error) {
	lost, ok := errors.AsType[*natsbus.LostError](err)
	switch {
	case ok && lost.Reason == natsbus.Dropped:
		p.hearDismissal()
	case !ok || lost.Reason == natsbus.CutOff:
		j.dismissedBy(p, err)
	default:
		j.lose(p, err, true)
	}
}

func (p *peer) hearDismissal() {
	cause := fmt.Errorf("%w: %v took it for lost", natsbus.ErrEvicted, p.node)
	p.job.dismissedBy(p, fault.Also(cause, natsbus.ErrNodeLost))
}

// dismissedBy handles the loss of a peer that is not at fault. The caller holds j.mu.
func (j *Job) dismissedBy(p *peer, cause error) {
	switch {
	case p.lost != nil || p.gone || j.ended:
	case p.index < 0:
		p.dismissed = true
		j.lose(p, cause, false)
	case j.spec.Survive:
		j.withdraw(cause)
	default:
		j.lose(p, cause, true)
	}
}

// withdraw ends this process's share of the job. If its ranks have all returned, that is no failure.
// The caller holds j.mu.
func (j *Job) withdraw(cause error) {
	if j.running > 0 || !j.spec.Survive {
		j.quitLocked(cause)
		return
	}
	j.leaveJob(cause)
	j.prompt()
}

// evicted acts on a decision against this process. Its job ends if other nodes of it were party to
// that, and otherwise only loses those of the other jobs.
func (j *Job) evicted(processes []process, cause error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if slices.ContainsFunc(processes, func(p process) bool { return p.index >= 0 && p.peer != j.self }) {
		j.withdraw(cause)
		return
	}
	for _, p := range processes {
		if p.peer != j.self {
			j.dismissedBy(p.peer, cause)
		}
	}
}

// expel loses a peer on the word of another. Its own link to this node may be sound, so nothing else
// would tell it. The caller holds j.mu.
func (j *Job) expel(p *peer, cause error) {
	if p.lost == nil {
		if j.lose(p, cause, false); p.lost != nil {
			p.dismiss(p.connect())
		}
	}
}

// dismiss tells a peer that it has been given up, once on each link: the first notice may have been
// lost with its link, and the peer may come back on a fresh one. The caller holds job.mu.
func (p *peer) dismiss(link *natsbus.Link) {
	j := p.job
	if link != p.dismissal && p != j.self && p.lost != nil && !p.dismissed && (j.spec.Survive || p.index < 0) {
		p.dismissal = link
		_ = link.Post(controlMailbox, appendHeader(nil, packetEvicted, p.run, j.run)) // fails only with the link
	}
}
