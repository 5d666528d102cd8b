import type { Token } from '../contracts/token.js';

/** Changes what one token stands for. Make one with {@link replace} or {@link wrap}. */
export interface Replacement {
  readonly token: Token<unknown>;
  readonly value: unknown;
  /** Set by `wrap`, whose `value` is the wrapper. */
  readonly wraps?: boolean;
}

/** Gives what a token stands for, with its wrappers. */
export type Resolve = <T>(token: Token<T>) => T;

/** Returns the members that differ from `inner`'s. */
export type Wrapper<T> = (inner: T, resolve: Resolve) => Partial<T>;

/** Has `value` used wherever `token` is asked for: a contract, one of the sdk's services, or a class of the back end. */
export function replace<T>(token: Token<T>, value: NoInfer<T>): Replacement {
  return { token, value };
}

/**
 * Overrides some members of what `token` stands for, and leaves it the rest. Of several wrappers, the last is outermost.
 * Wrapping an ability that the back end lacks does nothing. A wrapper may resolve its own token only inside a method.
 */
export function wrap<T extends object>(token: Token<T>, wrapper: Wrapper<NoInfer<T>>): Replacement {
  return { token, value: wrapper, wraps: true };
}

export function applyWrappers(
  token: Token<unknown>,
  instance: unknown,
  replacements: readonly Replacement[],
  resolve: Resolve,
): unknown {
  // `wrap` has checked these types.
  const wrappers = replacements.flatMap((one) =>
    one.wraps && one.token === token ? (one.value as Wrapper<object>) : [],
  );
  return wrappers.reduce((inner, wrapper) => overlay(inner, wrapper(inner, resolve)), instance as object);
}

function overlay(inner: object, overrides: object): object {
  // A proxy must give a frozen target's own members unchanged, so the target is an empty object that inherits them.
  return new Proxy(Object.create(inner) as object, {
    get(_target, name): unknown {
      const owner = name in overrides && !(name in Object.prototype) ? overrides : inner;
      const member: unknown = Reflect.get(owner, name);
      // Bound, so that a method which uses private fields still has its own object.
      return typeof member === 'function' ? member.bind(owner) : member;
    },
  });
}
