package jobenv

import (
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
)

// known are the variables that a node reads.
var known = []string{
	"TROUPE_JOB", "TROUPE_NODES", "TROUPE_NODE", "TROUPE_RANKS", "TROUPE_SLOTS", "TROUPE_PLACE", "TROUPE_LISTEN",
	"TROUPE_CLUSTER_LISTEN", "TROUPE_ROUTES", "TROUPE_NAMESPACE", "TROUPE_VIA_NATS", "TROUPE_DEAD_AFTER",
	"TROUPE_STORE", "TROUPE_MAX_MESSAGE", "TROUPE_MAILBOX_BYTES", "TROUPE_DIRECT", "TROUPE_DIRECT_LISTEN", "TROUPE_PROFILE",
}

// forOthers matches a NAME=value that is for or from the troupe command, or for troupe's tests, or that
// Kubernetes sets for a service whose name starts with troupe.
var forOthers = regexp.MustCompile(`^TROUPE_((SSH|WARNED|ATTEMPT|LAUNCH|RECORD|PLACE_\d+|CASES|GRAPHS|TEST_\w+)=|(\w+_)?(SERVICE_(HOST|PORT)|PORT_\d+_|PORT=\w+://))`)

// WarnOfUnknown logs the names in environ that start with TROUPE_ and mean nothing. It does not refuse
// them, since they may be those of a later release. It returns the NAME=value that keeps a child
// process from repeating the warning.
func WarnOfUnknown(environ []string) string {
	var unknown []string
	warned := strings.Fields(os.Getenv("TROUPE_WARNED"))
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		upper := strings.ToUpper(name)
		read := slices.Contains(known, upper) && (name == upper || os.Getenv(upper) != "") // only Windows ignores case
		if strings.HasPrefix(upper, "TROUPE_") && strings.TrimSpace(value) != "" && !read && !forOthers.MatchString(variable) && !slices.Contains(warned, name) {
			unknown, warned = append(unknown, name), append(warned, name)
		}
	}
	if slices.Sort(unknown); unknown != nil {
		slog.Warn("troupe: unknown variables are ignored; check their spelling", "unknown", strings.Join(unknown, " "), "known", strings.Join(known, " "))
	}
	return "TROUPE_WARNED=" + strings.Join(warned, " ")
}
