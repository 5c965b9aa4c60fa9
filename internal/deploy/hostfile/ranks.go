package hostfile

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/deploy/jobenv"
	"github.com/troupe/troupe/internal/rt/cpus"
)

var rankLine = regexp.MustCompile(`(?i)^rank[ ,;]*([^ =]+)=([^ ,;]+)(?:[ ,;]+slots?=(.+))?$`)

// ReadRanks reads a rankfile with lines such as "rank 0=a slot=1". It returns the hosts that it uses,
// in the order of their lowest ranks, and each rank's place among them. If there are known hosts, the
// file may use only those, and "+n2" means the third.
func ReadRanks(name string, r io.Reader, known []Host) ([]Host, []jobenv.Place, error) {
	type entry struct {
		host Host
		slot string
	}
	entries := map[int]entry{}
	err := eachLine(name, r, func(line string) error {
		m := rankLine.FindStringSubmatch(line)
		if m == nil {
			return fmt.Errorf("unexpected %.60q: want a line such as \"rank 0=HOST slot=1\", or # before a comment", line)
		}
		rank, err := count("the rank", m[1])
		if err != nil {
			return err
		}
		if _, ok := entries[rank]; ok {
			return fmt.Errorf("rank %d is placed twice", rank)
		}
		e := entry{slot: aroundMarks.ReplaceAllString(m[3], "$1")}
		if e.slot != "" {
			if _, err := cpus.ParseSlot(e.slot); err != nil {
				return err
			}
		}
		e.host, err = findHost(m[2], known)
		entries[rank] = e
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	if len(entries) == 0 {
		return nil, nil, fmt.Errorf("%s: no rank is placed", name)
	}

	var hosts []Host
	index := map[Host]int{}
	places := make([]jobenv.Place, len(entries))
	for rank := range places {
		e, ok := entries[rank]
		if !ok {
			return nil, nil, fmt.Errorf("%s: rank %d is not placed: ranks count from 0, with no gaps", name, rank)
		}
		if _, ok := index[e.host.key()]; !ok {
			index[e.host.key()] = len(hosts)
			hosts = append(hosts, e.host)
		}
		places[rank] = jobenv.Place{Node: index[e.host.key()], Slot: e.slot}
	}
	return hosts, places, nil
}

var aroundMarks = regexp.MustCompile(` ?([,;:-]) ?`)

func findHost(text string, known []Host) (Host, error) {
	if digits, relative := strings.CutPrefix(strings.ToLower(text), "+n"); relative {
		i, err := count("the host's index", digits)
		if err == nil && i >= len(known) {
			err = fmt.Errorf("%s means host number %d, from 0, but -hosts or -hostfile names %d", text, i, len(known))
		}
		if err != nil {
			return Host{}, err
		}
		return known[i], nil
	}
	h, counted, err := parseHost(text)
	if err == nil && counted {
		err = fmt.Errorf("%.40q is not a host name: a rank's cores follow slot=", text)
	}
	if err != nil || len(known) == 0 {
		return h, err
	}
	i := slices.IndexFunc(known, func(k Host) bool { return strings.EqualFold(k.Name, h.Name) })
	if i < 0 {
		return h, fmt.Errorf("%s is not among the hosts of -hosts or -hostfile", h.Name)
	}
	return known[i], nil
}
