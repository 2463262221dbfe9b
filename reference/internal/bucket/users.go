package bucket

import (
	"crypto/subtle"

	"github.com/xdg-go/scram"

	"github.com/conform/conform/internal/mcbp"
)

// The user that a cluster has unless it is given others.
const (
	Administrator   = "Administrator"
	DefaultPassword = "password"
)

// Privileges say what a user may do, in every bucket.
type Privileges uint8

// The privileges.
const (
	MayRead Privileges = 1 << iota
	MayWrite
	MayStream
	MayManage

	AllPrivileges = MayRead | MayWrite | MayStream | MayManage
)

// Has reports whether all of the wanted privileges are there.
func (p Privileges) Has(wanted Privileges) bool { return p&wanted == wanted }

// User is someone who may log in.
type User struct {
	Name, Password string
	Privileges     Privileges
}

type account struct {
	User
	// keys are kept by mechanism, because deriving them is slow on purpose.
	keys map[string]scram.StoredCredentials
}

func (c *Cluster) account(name string) *account {
	for _, a := range c.accounts {
		if a.Name == name {
			return a
		}
	}
	return nil
}

// Authenticate checks a password and returns the user's privileges.
func (c *Cluster) Authenticate(name, password string) (Privileges, bool) {
	a := c.account(name)
	if a == nil || subtle.ConstantTimeCompare([]byte(a.Password), []byte(password)) != 1 {
		return 0, false
	}
	return a.Privileges, true
}

// SetPrivileges changes what a user may do. Streams that are no longer allowed end.
func (c *Cluster) SetPrivileges(name string, privileges Privileges) {
	a := c.account(name)
	if a == nil {
		return
	}
	a.Privileges = privileges
	for _, s := range c.sessions() {
		if s.user == a && s.producer != nil && !privileges.Has(MayStream) {
			for _, st := range s.producer.streams {
				st.end(mcbp.StreamEndLostPrivileges)
			}
		}
	}
}
