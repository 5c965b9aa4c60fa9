package embedded

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/troupe/troupe/internal/deploy/jobenv"
	"github.com/troupe/troupe/internal/deploy/natsconn"
	"github.com/troupe/troupe/internal/transport/tcppath"
	"github.com/troupe/troupe/natsbus"
)

// FromEnv returns the Config that the environment describes. An empty variable counts as unset, and
// a bad one is named in the error. Those that start with TROUPE_ and mean nothing to troupe are named
// in a warning to the default logger.
//
//	NATS_URL                   URL
//	NATS_TOKEN                 Token
//	NATS_CREDS                 a credentials file, for URL
//	NATS_NKEY                  a file with an NKey seed, for URL
//	NATS_USER, NATS_PASSWORD   a user, for URL
//	NATS_CA                    a PEM file of the authorities to trust
//	NATS_CERT, NATS_KEY        PEM files: the client's certificate for URL, or else the embedded server's
//	NATS_TLSFIRST              1 starts TLS before the server's greeting, for URL
//	NATS_INBOX_PREFIX          what the subjects of replies start with, for URL
//	NATS_JS_DOMAIN             Bus.JetStreamDomain, for URL
//	TROUPE_STORE               StoreDir
//	TROUPE_LISTEN              Listen
//	TROUPE_CLUSTER_LISTEN      ClusterListen
//	TROUPE_ROUTES              Routes, separated by commas
//	TROUPE_NAMESPACE           Bus.Namespace
//	TROUPE_VIA_NATS            Bus.ViaNATS: 1 or 0
//	TROUPE_DIRECT              Bus.Direct: 1 or 0
//	TROUPE_DIRECT_LISTEN       Bus.DirectListen
//	TROUPE_DEAD_AFTER          Bus.DeadAfter, such as 30s
//	TROUPE_MAX_MESSAGE         Bus.MaxMessage: bytes, or a size such as 4GiB
//	TROUPE_MAILBOX_BYTES       Bus.MailboxBytes, likewise
func FromEnv() (Config, error) {
	jobenv.WarnOfUnknown(os.Environ())
	cfg := Config{
		URL:           natsconn.Getenv("NATS_URL"),
		Token:         natsconn.Getenv("NATS_TOKEN"),
		StoreDir:      natsconn.Getenv("TROUPE_STORE"),
		Listen:        natsconn.Getenv("TROUPE_LISTEN"),
		ClusterListen: natsconn.Getenv("TROUPE_CLUSTER_LISTEN"),
	}
	for route := range strings.FieldsFuncSeq(natsconn.Getenv("TROUPE_ROUTES"), func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		cfg.Routes = append(cfg.Routes, route)
	}
	var err error
	if cfg.Bus, err = busFromEnv(); err != nil {
		return Config{}, err
	}
	switch {
	case cfg.URL != "":
		if cfg.Options, err = natsconn.CredentialsFromEnv(); err == nil {
			cfg.Bus.JetStreamDomain, err = natsconn.Variables(nil).Domain()
		}
	case cfg.Listen != "" || cfg.ClusterListen != "":
		cfg.TLS, err = natsconn.ServerTLSFromEnv()
	}
	if err != nil {
		return Config{}, err
	}
	return cfg, nil
}

// bytesFromEnv returns 0 for a variable that is unset.
func bytesFromEnv(name string) (int64, error) {
	text := natsconn.Getenv(name)
	if text == "" {
		return 0, nil
	}
	n, ok := parseBytes(text)
	if !ok {
		return 0, fmt.Errorf("%s has %q: want a whole number of bytes, or of KiB, MiB or GiB, such as 256MiB", name, text)
	}
	return n, nil
}

// parseBytes reads a positive size, which may have a unit as GOMEMLIMIT's may.
func parseBytes(text string) (bytes int64, ok bool) {
	digits := strings.TrimRightFunc(text, unicode.IsLetter)
	shift, known := map[string]int{"": 0, "B": 0, "KiB": 10, "MiB": 20, "GiB": 30, "TiB": 40}[text[len(digits):]]
	n, err := strconv.ParseInt(strings.TrimSpace(digits), 10, 64-shift)
	return n << shift, known && err == nil && n > 0
}

func busFromEnv() (cfg natsbus.Config, err error) {
	if cfg.Namespace = natsconn.Getenv("TROUPE_NAMESPACE"); cfg.Namespace != "" {
		if _, err := natsbus.Token(cfg.Namespace); err != nil {
			return cfg, fmt.Errorf("TROUPE_NAMESPACE: %w", err)
		}
	}
	if text := natsconn.Getenv("TROUPE_VIA_NATS"); text != "" {
		if cfg.ViaNATS, err = strconv.ParseBool(text); err != nil {
			return cfg, fmt.Errorf("TROUPE_VIA_NATS has %q: want 1 or 0", text)
		}
	}
	if cfg.MaxMessage, err = bytesFromEnv("TROUPE_MAX_MESSAGE"); err != nil {
		return cfg, err
	}
	if cfg.MailboxBytes, err = bytesFromEnv("TROUPE_MAILBOX_BYTES"); err != nil {
		return cfg, err
	}
	if text := natsconn.Getenv("TROUPE_DIRECT"); text != "" {
		if cfg.Direct, err = strconv.ParseBool(text); err != nil {
			return cfg, fmt.Errorf("TROUPE_DIRECT has %q: want 1 or 0", text)
		}
	}
	cfg.DirectListen = natsconn.Getenv("TROUPE_DIRECT_LISTEN")
	if err := tcppath.CheckAddress(cfg.DirectListen); err != nil {
		return cfg, fmt.Errorf("TROUPE_DIRECT_LISTEN: %w", err)
	}
	if text := natsconn.Getenv("TROUPE_DEAD_AFTER"); text != "" {
		if cfg.DeadAfter, err = time.ParseDuration(text); err != nil || cfg.DeadAfter < 10*time.Millisecond {
			return cfg, fmt.Errorf("TROUPE_DEAD_AFTER has %q: want a time of at least 10ms, with its unit, such as 30s", text)
		}
	}
	return cfg, nil
}
