package natspath

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/transport/link"
)

// Refusal returns the connection's last error if that is a permission violation other than old, and
// the subject that it names. The server reports these only asynchronously, and the connection's
// error handler is not ours to replace.
func Refusal(nc *nats.Conn, old error) (subject string, err error) {
	err = nc.LastError()
	if !errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, old) {
		return "", nil
	}
	if i := strings.IndexByte(err.Error(), '"'); i >= 0 {
		quoted, _ := strconv.QuotedPrefix(err.Error()[i:])
		subject, _ = strconv.Unquote(quoted)
	}
	return subject, err
}

// checkPermissions reports a refusal of one of the namespace's subjects, and ends the link that
// needs the subject, which could never get past it.
func (p *Path) checkPermissions() {
	subject, err := Refusal(p.Conn(), p.lastRefusal)
	if err == nil || !strings.HasPrefix(subject, p.cfg.Namespace+".") {
		return
	}
	p.lastRefusal = err
	err = p.needsPermission(err)
	p.cfg.Warn("NATS refused a subject", "error", err)

	node, ok := strings.CutPrefix(subject, p.cfg.Namespace+".node.")
	_, hex, _ := strings.Cut(firstToken(node), "~")
	id, bad := strconv.ParseUint(hex, 16, 64)
	if ok && bad == nil {
		p.mux.Lose(id, link.Blocked, err)
	}
}

// SubscriptionLimit returns an error if the connection's last one says that it has too many subscriptions.
func SubscriptionLimit(nc *nats.Conn) error {
	if err := nc.LastError(); errors.Is(err, nats.ErrMaxSubscriptionsExceeded) {
		return fmt.Errorf("%w: raise max_subscriptions for this user, account or server", err)
	}
	return nil
}

func (p *Path) needsPermission(err error) error {
	return fmt.Errorf("%w: allow this user to publish and subscribe to %q", err, p.cfg.Namespace+".>")
}
