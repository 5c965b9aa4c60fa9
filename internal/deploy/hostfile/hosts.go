package hostfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"regexp"
	"strings"

	"github.com/troupe/troupe/internal/deploy/jobenv"
)

// A Host is a place for one node.
type Host struct {
	Name     string
	User     string // for ssh; may be empty
	Port     int    // for ssh; may be 0
	Slots    int    // how many ranks it takes; 0 for one a CPU
	MaxSlots int    // how many it takes at most; 0 for no limit
	CPUs     int    // how many Slurm has granted on it; 0 outside Slurm
}

// key is equal for two mentions of one host.
func (h Host) key() Host { return Host{Name: strings.ToLower(h.Name), User: h.User, Port: h.Port} }

// IsHere reports whether h is this host, and asks for no other user and no port.
func (h Host) IsHere() bool {
	own, _ := os.Hostname() // without one, no name is this host's
	short, _, _ := strings.Cut(own, ".")
	name := strings.ToLower(h.Name)
	return h.User == "" && h.Port == 0 &&
		(name == "localhost" || name == "127.0.0.1" || name == "::1" || name == strings.ToLower(own) || name == strings.ToLower(short))
}

// word is what may be given to ssh as a host or user: never an option, and nothing that a shell
// started by ssh's configuration would interpret.
var word = regexp.MustCompile(`^\w[\w.+-]{0,254}$`)

// ParseList reads hosts such as "a,b:4,me@c,n[08-10]". Each is a node, so a host named twice runs two.
func ParseList(list string) ([]Host, error) {
	fields, err := expand(cells(list)...)
	if err != nil {
		return nil, err
	}
	var hosts []Host
	for _, field := range fields {
		h, counted, err := parseHost(field)
		if err != nil {
			return nil, err
		}
		if !counted || h.Slots > 0 {
			hosts = append(hosts, h)
		}
	}
	if len(hosts) == 0 {
		return nil, errors.New("no host is named")
	}
	return hosts, nil
}

// ReadHosts reads a hostfile with lines such as "a", "a slots=4" and "a:4". A host on several lines,
// as batch systems write them, is one node with the slots of all; there a bare name counts as one.
// A host with no slots is left out.
func ReadHosts(name string, r io.Reader) ([]Host, error) {
	var hosts []Host
	index := map[Host]int{}
	add := func(fields []string) error {
		h, counted, err := parseHostLine(fields)
		if err != nil || counted && h.Slots == 0 {
			return err
		}
		if i, ok := index[h.key()]; ok {
			hosts[i].Slots = max(hosts[i].Slots, 1) + max(h.Slots, 1)
			hosts[i].MaxSlots = max(hosts[i].MaxSlots, h.MaxSlots)
		} else {
			index[h.key()] = len(hosts)
			hosts = append(hosts, h)
		}
		return nil
	}
	named := 0
	err := eachLine(name, r, func(line string) error {
		fields := cells(line)
		names, err := expand(fields[0])
		if named += len(names); named > jobenv.MaxRanks {
			return errTooMany
		}
		for i := 0; i < len(names) && err == nil; i++ {
			fields[0] = names[i]
			err = add(fields)
		}
		return err
	})
	if err == nil && len(hosts) == 0 {
		err = fmt.Errorf("%s: no host is named", name)
	}
	return hosts, err
}

// cell is text between separators. Those in brackets belong to a range.
var cell = regexp.MustCompile(`(?:\[[^\[\]]*\]|[^` + cellSeparator + `])+`)

func cells(line string) []string { return cell.FindAllString(line, -1) }

// parseHostLine also reports whether the line gave the host's slots.
func parseHostLine(fields []string) (h Host, counted bool, err error) {
	if h, counted, err = parseHost(fields[0]); err != nil {
		return h, false, err
	}
	for _, field := range fields[1:] {
		key, value, found := strings.Cut(field, "=")
		if !found && strings.Trim(field, "0123456789") == "" {
			key, value = "slots", field
		} else if !found {
			key = ""
		}
		switch strings.ReplaceAll(strings.ToLower(key), "-", "_") {
		case "slots", "count", "cpu":
			if counted {
				return h, false, fmt.Errorf("the slots of %s are given twice", h.Name)
			}
			h.Slots, err = count("slots", value)
			counted = true
		case "max_slots":
			h.MaxSlots, err = count("max_slots", value)
		case "port":
			h.Port, err = count("port", value)
		case "user", "username":
			h.User, err = value, checkWord("user", value)
		case "ifhn": // MPICH's choice of interface: nodes only ever call the server
		default:
			err = fmt.Errorf("unexpected %.40q after the host %s: want HOST, HOST slots=N or HOST:N, one a line, and # before a comment", field, h.Name)
		}
		if err != nil {
			return h, false, err
		}
	}
	if !counted {
		h.Slots = h.MaxSlots
	}
	return h, counted, nil
}

// parseHost reads [user@]host[:slots], where an IPv6 address with slots is in brackets.
func parseHost(text string) (h Host, counted bool, err error) {
	if user, rest, found := strings.Cut(text, "@"); found {
		if err := checkWord("user", user); err != nil {
			return h, false, err
		}
		h.User, text = user, rest
	}
	if colon := strings.LastIndexByte(text, ':'); colon >= 0 && !isIP(text) {
		if h.Slots, err = count(fmt.Sprintf("the number of slots in %.40q", text), text[colon+1:]); err != nil {
			return h, false, err
		}
		text, counted = text[:colon], true
	}
	if isIP(text) {
		h.Name = strings.Trim(text, "[]")
		return h, counted, nil
	}
	h.Name = text
	return h, counted, checkWord("host", text)
}

func isIP(text string) bool {
	ip, err := netip.ParseAddr(strings.Trim(text, "[]"))
	return err == nil && word.MatchString(cmp.Or(ip.Zone(), "none"))
}

func checkWord(what, text string) error {
	if !word.MatchString(text) {
		return fmt.Errorf("%.40q is not a %s name", text, what)
	}
	return nil
}
