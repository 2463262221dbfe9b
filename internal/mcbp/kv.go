package mcbp

import "github.com/couchbase/gocbcore/v10/memd"

// Uint32 encodes the one-number extras of touch, get-and-touch, get-and-lock,
// a get response, set-param, buffer ack, stream end and OSO.
func Uint32[N ~uint32](n N) []byte { return be.AppendUint32(make([]byte, 0, 4), uint32(n)) }

// ParseUint32 undoes Uint32.
func ParseUint32(b []byte) (uint32, error) {
	if len(b) != 4 {
		return 0, wrongSize("a 32-bit field", b, 4)
	}
	return be.Uint32(b), nil
}

// Uint64 encodes the extras of seqno-advanced and the value of a rollback.
func Uint64(n uint64) []byte { return be.AppendUint64(make([]byte, 0, 8), n) }

// ParseUint64 undoes Uint64.
func ParseUint64(b []byte) (uint64, error) {
	if len(b) != 8 {
		return 0, wrongSize("a 64-bit field", b, 8)
	}
	return be.Uint64(b), nil
}

// AppendFeatures encodes the value of a HELLO or its response.
func AppendFeatures(dst []byte, features ...memd.HelloFeature) []byte {
	for _, feature := range features {
		dst = be.AppendUint16(dst, uint16(feature))
	}
	return dst
}

// ParseFeatures undoes AppendFeatures.
func ParseFeatures(value []byte) ([]memd.HelloFeature, error) {
	return parseList("a feature list", value, 2, func(b []byte) memd.HelloFeature {
		return memd.HelloFeature(be.Uint16(b))
	})
}

func parseList[T any](what string, b []byte, size int, parse func([]byte) T) ([]T, error) {
	if len(b)%size != 0 {
		return nil, malformed("%d bytes for %s, expected a multiple of %d", len(b), what, size)
	}
	list := make([]T, len(b)/size)
	for i := range list {
		list[i] = parse(b[i*size:])
	}
	return list, nil
}

// Store is the extras of set, add and replace.
type Store struct{ Flags, Expiry uint32 }

// Append encodes it.
func (s Store) Append(dst []byte) []byte {
	return be.AppendUint32(be.AppendUint32(dst, s.Flags), s.Expiry)
}

// ParseStore decodes it.
func ParseStore(extras []byte) (Store, error) {
	if len(extras) != 8 {
		return Store{}, wrongSize("a store's extras", extras, 8)
	}
	return Store{be.Uint32(extras), be.Uint32(extras[4:])}, nil
}

// Token is a seqno in one branch of a vbucket's history: an entry of a failover
// log, or the extras of a write's response once HELLO has granted seqnos.
type Token struct{ UUID, Seqno uint64 }

// Append encodes it.
func (t Token) Append(dst []byte) []byte {
	return be.AppendUint64(be.AppendUint64(dst, t.UUID), t.Seqno)
}

// ParseToken decodes it.
func ParseToken(extras []byte) (Token, error) {
	if len(extras) != 16 {
		return Token{}, wrongSize("a mutation token", extras, 16)
	}
	return readToken(extras), nil
}

func readToken(b []byte) Token { return Token{be.Uint64(b), be.Uint64(b[8:])} }

// ResolvedCollection is the extras of the response to get-collection-id.
type ResolvedCollection struct {
	ManifestUID uint64
	ID          uint32
}

// Append encodes it.
func (c ResolvedCollection) Append(dst []byte) []byte {
	return be.AppendUint32(be.AppendUint64(dst, c.ManifestUID), c.ID)
}

// SeqnoQuery is the extras of get-all-vbucket-seqnos.
type SeqnoQuery struct {
	// State is 0 for any live state.
	State         memd.VbucketState
	HasCollection bool
	Collection    uint32
}

// Append encodes it in its shortest form.
func (q SeqnoQuery) Append(dst []byte) []byte {
	if q.State != 0 || q.HasCollection {
		dst = be.AppendUint32(dst, uint32(q.State))
	}
	if q.HasCollection {
		dst = be.AppendUint32(dst, q.Collection)
	}
	return dst
}

// ParseSeqnoQuery decodes it.
func ParseSeqnoQuery(extras []byte) (SeqnoQuery, error) {
	switch len(extras) {
	case 0:
		return SeqnoQuery{}, nil
	case 4:
		return SeqnoQuery{State: memd.VbucketState(be.Uint32(extras))}, nil
	case 8:
		return SeqnoQuery{memd.VbucketState(be.Uint32(extras)), true, be.Uint32(extras[4:])}, nil
	}
	return SeqnoQuery{}, malformed("%d bytes for a seqno query, expected 0, 4 or 8", len(extras))
}

// VBucketSeqno is one entry of the response to get-all-vbucket-seqnos.
type VBucketSeqno struct {
	VBucket uint16
	Seqno   uint64
}

// Append encodes it.
func (v VBucketSeqno) Append(dst []byte) []byte {
	return be.AppendUint64(be.AppendUint16(dst, v.VBucket), v.Seqno)
}

// ParseVBucketSeqnos decodes the whole response.
func ParseVBucketSeqnos(value []byte) ([]VBucketSeqno, error) {
	return parseList("a list of seqnos", value, 10, func(b []byte) VBucketSeqno {
		return VBucketSeqno{be.Uint16(b), be.Uint64(b[2:])}
	})
}

// PlainLogin is the request that sends a password as it is.
func PlainLogin(username, password string) Frame {
	return Frame{Opcode: memd.CmdSASLAuth, Key: []byte("PLAIN"), Value: []byte("\x00" + username + "\x00" + password)}
}
