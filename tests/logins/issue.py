"""Prints, as JSON, new keys and the tokens that PyJWT signs with them."""

import datetime
import json
import secrets
import sys

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

NOW = datetime.datetime.now(datetime.UTC)
LATER = NOW + datetime.timedelta(hours=1)
ENDLESS = {"sub": "alice", "aud": "mqtt", "acl": {"all": ["${username}/#"]}}
CLAIMS = {**ENDLESS, "iat": NOW, "nbf": NOW, "exp": LATER}
RSA_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]


def pem(key, form=PublicFormat.SubjectPublicKeyInfo):
    return key.public_key().public_bytes(Encoding.PEM, form).decode()


def certificate(key):
    name = x509.Name.from_rfc4514_string("CN=issuer")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, NOW, LATER)
    digest = None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    return builder.sign(key, digest).public_bytes(Encoding.PEM).decode()


def main(name):
    secret = secrets.token_hex(32)
    rsa_key = rsa.generate_private_key(65537, 2048)
    others = {
        "ES256": ec.generate_private_key(ec.SECP256R1()),
        "ES384": ec.generate_private_key(ec.SECP384R1()),
        "EdDSA": ed25519.Ed25519PrivateKey.generate(),
    }
    jwks, signed = [], []
    for algorithm, key in (dict.fromkeys(RSA_ALGORITHMS, rsa_key) | others).items():
        header = {"kid": f"{name}-{algorithm}", "alg": algorithm}
        scheme = jwt.get_algorithm_by_name(algorithm)
        jwks.append(scheme.to_jwk(key.public_key(), as_dict=True) | header)
        signed.append(jwt.encode(CLAIMS, key, algorithm, header))
    issued = {
        "secret": secret,
        "jwks": json.dumps({"keys": jwks}),
        "pem": pem(rsa_key, PublicFormat.PKCS1) + "".join(map(pem, others.values())),
        "certificates": "".join(map(certificate, [rsa_key, *others.values()])),
        "weak_pem": pem(rsa.generate_private_key(65537, 1024)),
        "signed": signed,
        "with_secret": [jwt.encode(CLAIMS, secret, f"HS{n}") for n in (256, 384, 512)],
        "bad": [
            jwt.encode(CLAIMS, None, "none"),
            jwt.encode(ENDLESS, rsa_key, "RS256"),
            jwt.encode(CLAIMS | {"nbf": LATER}, rsa_key, "RS256"),
        ],
    }
    json.dump(issued, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
