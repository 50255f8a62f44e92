//! One key, and the signatures that it can vouch for.

use std::ops::RangeInclusive;

use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind};
use openssl::bn::BigNumContext;
use openssl::ec::PointConversionForm;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey, Public};
use ring::hmac;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};

/// The lengths of an RSA modulus that ring takes, in bytes.
const RSA_BYTES: RangeInclusive<usize> = 256..=1024;

/// A key's own kind decides which algorithms it serves. So no token can have a public key taken
/// for a shared secret.
#[derive(PartialEq)]
pub(super) struct Key {
    material: Material,
    id: Option<String>,
    /// The one algorithm that a JWK is declared for.
    algorithm: Option<Algorithm>,
}

#[derive(PartialEq)]
enum Material {
    Secret(Vec<u8>),
    /// Neither number has leading zeros.
    Rsa {
        modulus: Vec<u8>,
        exponent: Vec<u8>,
    },
    /// An uncompressed point.
    P256(Vec<u8>),
    P384(Vec<u8>),
    Ed25519(Vec<u8>),
}

impl Key {
    pub(super) fn from_secret(secret: &[u8]) -> Self {
        Self { material: Material::Secret(secret.into()), id: None, algorithm: None }
    }

    /// `None` for a key of a kind or size that is not supported.
    pub(super) fn from_public(key: &PKey<Public>) -> Option<Self> {
        let material = match key.id() {
            Id::RSA => {
                key.rsa().ok().and_then(|it| Material::rsa(&it.n().to_vec(), &it.e().to_vec()))?
            }
            Id::EC => {
                let (key, form) = (key.ec_key().ok()?, PointConversionForm::UNCOMPRESSED);
                let mut scratch = BigNumContext::new().ok()?;
                let point = key.public_key().to_bytes(key.group(), form, &mut scratch).ok()?;
                match key.group().curve_name()? {
                    Nid::X9_62_PRIME256V1 => Material::P256(point),
                    Nid::SECP384R1 => Material::P384(point),
                    _ => return None,
                }
            }
            Id::ED25519 => Material::Ed25519(key.raw_public_key().ok()?),
            _ => return None,
        };
        Some(Self { material, id: None, algorithm: None })
    }

    /// `None` also for a key that is not meant for signatures, and for a shared secret, which is
    /// none once it has been published.
    pub(super) fn from_jwk(jwk: Jwk) -> Option<Self> {
        let curve = match &jwk.algorithm {
            AlgorithmParameters::EllipticCurve(it) => Some(&it.curve),
            AlgorithmParameters::OctetKeyPair(it) => Some(&it.curve),
            _ => None,
        };
        let material = match (DecodingKey::from_jwk(&jwk).ok()?.kind(), curve) {
            (DecodingKeyKind::RsaModulusExponent { n, e }, _) => Material::rsa(n, e)?,
            (DecodingKeyKind::SecretOrDer(point), curve) => match curve? {
                EllipticCurve::P256 => Material::P256(point.clone()),
                EllipticCurve::P384 => Material::P384(point.clone()),
                EllipticCurve::Ed25519 => Material::Ed25519(point.clone()),
                _ => return None,
            },
        };
        let common = jwk.common;
        let algorithm = common.key_algorithm.map(Algorithm::try_from).transpose().ok()?;
        let verifies = common.public_key_use.is_none_or(|it| it == PublicKeyUse::Signature)
            && common.key_operations.is_none_or(|it| it.contains(&KeyOperations::Verify));
        verifies.then_some(Self { material, id: common.key_id, algorithm })
    }

    pub(super) fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// Whether a token with this `alg` and `kid` may be this key's.
    pub(super) fn is_for(&self, algorithm: Algorithm, id: Option<&str>) -> bool {
        let is_of_its_kind = match self.material {
            Material::Secret(_) => algorithm.family() == AlgorithmFamily::Hmac,
            Material::Rsa { .. } => algorithm.family() == AlgorithmFamily::Rsa,
            Material::P256(_) => algorithm == Algorithm::ES256,
            Material::P384(_) => algorithm == Algorithm::ES384,
            Material::Ed25519(_) => algorithm == Algorithm::EdDSA,
        };
        is_of_its_kind
            && self.algorithm.is_none_or(|own| own == algorithm)
            && self.id().zip(id).is_none_or(|(own, named)| own == named)
    }

    pub(super) fn has_signed(
        &self,
        algorithm: Algorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        let on_curve =
            |scheme, point| UnparsedPublicKey::new(scheme, point).verify(message, signature);
        let outcome = match (&self.material, algorithm) {
            (Material::Secret(secret), _) => {
                let scheme = match algorithm {
                    Algorithm::HS256 => hmac::HMAC_SHA256,
                    Algorithm::HS384 => hmac::HMAC_SHA384,
                    Algorithm::HS512 => hmac::HMAC_SHA512,
                    _ => return false,
                };
                hmac::verify(&hmac::Key::new(scheme, secret), message, signature)
            }
            (Material::Rsa { modulus, exponent }, _) => {
                let scheme = match algorithm {
                    Algorithm::RS256 => &signature::RSA_PKCS1_2048_8192_SHA256,
                    Algorithm::RS384 => &signature::RSA_PKCS1_2048_8192_SHA384,
                    Algorithm::RS512 => &signature::RSA_PKCS1_2048_8192_SHA512,
                    Algorithm::PS256 => &signature::RSA_PSS_2048_8192_SHA256,
                    Algorithm::PS384 => &signature::RSA_PSS_2048_8192_SHA384,
                    Algorithm::PS512 => &signature::RSA_PSS_2048_8192_SHA512,
                    _ => return false,
                };
                RsaPublicKeyComponents { n: modulus, e: exponent }
                    .verify(scheme, message, signature)
            }
            (Material::P256(point), Algorithm::ES256) => {
                on_curve(&signature::ECDSA_P256_SHA256_FIXED, point)
            }
            (Material::P384(point), Algorithm::ES384) => {
                on_curve(&signature::ECDSA_P384_SHA384_FIXED, point)
            }
            (Material::Ed25519(point), Algorithm::EdDSA) => on_curve(&signature::ED25519, point),
            _ => return false,
        };
        outcome.is_ok()
    }
}

impl Material {
    /// Some issuers write the numbers with a zero for their sign, which ring would refuse.
    fn rsa(modulus: &[u8], exponent: &[u8]) -> Option<Self> {
        let [modulus, exponent]: [Vec<u8>; 2] = [modulus, exponent]
            .map(|it| it.iter().copied().skip_while(|&byte| byte == 0).collect());
        RSA_BYTES.contains(&modulus.len()).then_some(Self::Rsa { modulus, exponent })
    }
}
