package natsconn

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/internal/transport/natspath"
)

// Getenv drops the spaces and line ends that files of variables and secrets tend to add.
func Getenv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// CredentialsFromEnv returns the credentials, inbox prefix and TLS settings that the nats command would use.
func CredentialsFromEnv() ([]nats.Option, error) { return Variables(nil).Credentials() }

// VariableNames are the variables that say which server to use and how to log in. Nodes and the troupe
// command read the same ones.
var VariableNames = []string{
	"NATS_URL", "NATS_TOKEN", "NATS_CREDS", "NATS_NKEY", "NATS_USER", "NATS_PASSWORD", "NATS_CA", "NATS_CERT", "NATS_KEY",
	"NATS_TLSFIRST", "NATS_INBOX_PREFIX", "NATS_JS_DOMAIN",
}

// Variables stand in for the environment. Nil is the environment itself.
type Variables map[string]string

// Get is Getenv.
func (v Variables) Get(name string) string { return strings.TrimSpace(v.raw(name)) }

func (v Variables) raw(name string) string {
	if v == nil {
		return os.Getenv(name)
	}
	return v[name]
}

// Credentials is CredentialsFromEnv.
func (v Variables) Credentials() ([]nats.Option, error) {
	var opts []nats.Option
	switch creds, seed := v.Get("NATS_CREDS"), v.Get("NATS_NKEY"); {
	case creds != "" && seed != "":
		return nil, errors.New("NATS_CREDS and NATS_NKEY are both set, and a login takes one: unset the other")
	case creds != "":
		if _, err := os.Stat(creds); err != nil {
			// The value is left out: it may be the credentials themselves, set by mistake.
			return nil, fmt.Errorf("NATS_CREDS must name a credentials file: %w", errors.Unwrap(err))
		}
		opts = append(opts, nats.UserCredentials(creds))
	case seed != "":
		key, err := nats.NkeyOptionFromSeed(seed)
		if err != nil { // which may quote the value, and that may be the seed itself
			return nil, errors.New("NATS_NKEY must name a file that holds a user's NKey seed")
		}
		opts = append(opts, key)
	}
	switch user, password := v.Get("NATS_USER"), v.raw("NATS_PASSWORD"); {
	case user != "" && password != "":
		opts = append(opts, nats.UserInfo(user, password))
	case user != "" && v.Get("NATS_TOKEN") == "": // the nats command takes a lone user for a token
		opts = append(opts, nats.Token(user))
	case password != "":
		return nil, errors.New("NATS_PASSWORD is set but NATS_USER is not")
	}
	if prefix := v.Get("NATS_INBOX_PREFIX"); prefix != "" {
		if natspath.CheckMailbox(prefix) != nil {
			return nil, fmt.Errorf("NATS_INBOX_PREFIX has %q: want a subject without wildcards or a last dot, such as _INBOX_app", prefix)
		}
		opts = append(opts, nats.CustomInboxPrefix(prefix))
	}
	config, err := v.tls()
	if err != nil {
		return nil, err
	}
	if config != nil {
		opts = append(opts, nats.Secure(config))
	}
	if text := v.Get("NATS_TLSFIRST"); text != "" {
		first, err := strconv.ParseBool(text)
		if err != nil {
			return nil, fmt.Errorf("NATS_TLSFIRST has %q: want 1 or 0", text)
		}
		if first {
			opts = append(opts, nats.TLSHandshakeFirst())
		}
	}
	return opts, nil
}

// Domain returns the JetStream domain that NATS_JS_DOMAIN names, if any.
func (v Variables) Domain() (string, error) {
	domain := v.Get("NATS_JS_DOMAIN")
	if err := stream.CheckDomain(domain); err != nil {
		return "", fmt.Errorf("NATS_JS_DOMAIN: %w", err)
	}
	return domain, nil
}

// ServerTLSFromEnv returns the TLS settings for an embedded server, or nil if no variable asks for TLS.
func ServerTLSFromEnv() (*tls.Config, error) {
	config, err := Variables(nil).tls()
	if config != nil && len(config.Certificates) == 0 {
		return nil, errors.New("NATS_CA is set but NATS_CERT and NATS_KEY are not: a server needs a certificate to use TLS")
	}
	return config, err
}

// tls returns nil if no variable asks for TLS.
func (v Variables) tls() (*tls.Config, error) {
	pem := map[string][]byte{}
	for _, name := range []string{"NATS_CA", "NATS_CERT", "NATS_KEY"} {
		if file := v.Get(name); file != "" {
			var err error
			if pem[name], err = os.ReadFile(file); err != nil {
				return nil, fmt.Errorf("%s must name a PEM file: %w", name, errors.Unwrap(err))
			}
		}
	}
	if len(pem) == 0 {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca, ok := pem["NATS_CA"]; ok {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(ca) {
			return nil, fmt.Errorf("NATS_CA: %s holds no PEM certificate", v.Get("NATS_CA"))
		}
	}
	cert, hasCert := pem["NATS_CERT"]
	key, hasKey := pem["NATS_KEY"]
	if hasCert != hasKey {
		return nil, errors.New("only one of NATS_CERT and NATS_KEY is set: a certificate needs its key")
	}
	if hasCert {
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("NATS_CERT and NATS_KEY: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
