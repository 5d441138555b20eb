//! The operators of the scalar types, among themselves and against f32.

use core::cmp::Ordering;
use core::iter::{Product, Sum};
use core::ops::{
    Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Rem, RemAssign, Sub, SubAssign,
};

use super::each;
use crate::arithmetic::Operator;
use crate::format::Format;
use crate::rounding::Mode;

/// An operator, with either operand by value or by reference.
macro_rules! binary {
    ($trait:ident::$method:ident($a:ident: $left:ty, $b:ident: $right:ty) -> $out:ty $body:block) => {
        impl $trait<$right> for $left {
            type Output = $out;
            #[inline]
            fn $method(self, $b: $right) -> $out {
                let $a = self;
                $body
            }
        }
        binary!($trait::$method, $out: &$left, $right => $left, $right);
        binary!($trait::$method, $out: $left, &$right => $left, $right);
        binary!($trait::$method, $out: &$left, &$right => $left, $right);
    };
    ($trait:ident::$method:ident, $out:ty: $left:ty, $right:ty => $a:ty, $b:ty) => {
        impl $trait<$right> for $left {
            type Output = $out;
            #[inline]
            fn $method(self, rhs: $right) -> $out {
                <$a>::clone(&self).$method(<$b>::clone(&rhs))
            }
        }
    };
}

/// An assigning operator, with its operand by value or by reference.
macro_rules! assigning {
    ($trait:ident::$method:ident($a:ident: $left:ty, $b:ident: $right:ty) $body:block) => {
        impl $trait<$right> for $left {
            #[inline]
            fn $method(&mut self, $b: $right) {
                let $a = *self;
                *self = $body;
            }
        }

        impl $trait<&$right> for $left {
            #[inline]
            fn $method(&mut self, rhs: &$right) {
                self.$method(*rhs);
            }
        }
    };
}

macro_rules! arithmetic {
    ($name:ty: $($trait:ident::$method:ident, $assign:ident::$assign_method:ident;)*) => {$(
        binary!($trait::$method(a: $name, b: $name) -> $name {
            Self::from_code(Self::FORMAT.operate_nearest(Operator::$trait, a.code(), b.code()))
        });
        binary!($trait::$method(a: $name, b: f32) -> f32 { a.to_f32().$method(b) });
        binary!($trait::$method(a: f32, b: $name) -> f32 { a.$method(b.to_f32()) });

        assigning!($assign::$assign_method(a: $name, b: $name) { a.$method(b) });
        assigning!($assign::$assign_method(a: f32, b: $name) { a.$method(b) });
        assigning!($assign::$assign_method(a: $name, b: f32) {
            let b = Format::F32.decode(b.to_bits().into());
            Self::from_code(Self::FORMAT.operate(Operator::$trait, a.to_f64(), b, Mode::DEFAULT))
        });
    )*};
}

macro_rules! relations {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method(&self, other: &Self) -> bool {
            let (format, a, b) = (Self::FORMAT, self.code(), other.code());
            format.are_ordered(a, b) & format.rank(a).$method(&format.rank(b))
        }
    )*};
}

macro_rules! compared_as_f32 {
    ($left:ty, $right:ty) => {
        impl PartialEq<$right> for $left {
            #[inline]
            fn eq(&self, other: &$right) -> bool {
                f32::from(*self) == f32::from(*other)
            }
        }

        impl PartialOrd<$right> for $left {
            #[inline]
            fn partial_cmp(&self, other: &$right) -> Option<Ordering> {
                f32::from(*self).partial_cmp(&f32::from(*other))
            }
        }
    };
}

macro_rules! accumulating {
    ($name:ty, $trait:ident::$method:ident) => {
        /// Accumulates in f64, in order, and rounds at the end.
        impl $trait for $name {
            fn $method<I: Iterator<Item = Self>>(values: I) -> Self {
                Self::nearest(values.map(Self::to_f64).$method())
            }
        }

        /// Accumulates in f64, in order, and rounds at the end.
        impl<'a> $trait<&'a Self> for $name {
            fn $method<I: Iterator<Item = &'a Self>>(values: I) -> Self {
                values.copied().$method()
            }
        }
    };
}

macro_rules! operators {
    ($name:ty) => {
        arithmetic! { $name:
            Add::add, AddAssign::add_assign;
            Sub::sub, SubAssign::sub_assign;
            Mul::mul, MulAssign::mul_assign;
            Div::div, DivAssign::div_assign;
            Rem::rem, RemAssign::rem_assign;
        }

        impl PartialEq for $name {
            relations!(eq);
        }

        impl PartialOrd for $name {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                let (format, a, b) = (Self::FORMAT, self.code(), other.code());
                format.are_ordered(a, b).then(|| format.rank(a).cmp(&format.rank(b)))
            }

            relations!(lt le gt ge);
        }

        compared_as_f32!($name, f32);
        compared_as_f32!(f32, $name);
        accumulating!($name, Sum::sum);
        accumulating!($name, Product::product);
    };
}
each!(all, operators);

macro_rules! negation {
    ($name:ty) => {
        impl Neg for $name {
            type Output = Self;
            #[inline]
            fn neg(self) -> Self {
                Self::from_code(Self::FORMAT.with_sign(self.code(), self.is_sign_positive()))
            }
        }

        impl Neg for &$name {
            type Output = $name;
            #[inline]
            fn neg(self) -> $name {
                -*self
            }
        }
    };
}
each!(signed, negation);
