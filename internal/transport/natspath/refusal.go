package natspath

import (
	"errors"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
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
