import 'reflect-metadata';
import { inject as tsyringeInject } from 'tsyringe';
import type { Token } from '../contracts/token.js';

/**
 * A class that the container can build. Each argument of its constructor needs an {@link inject}.
 * Plain JavaScript, which has no decorators, lists the tokens instead: `static inject = [Executor, CONFIG]`.
 */
export type Class<T> = new (...dependencies: never[]) => T;

/** Injects the back end's config, as its schema gave it: `@inject(CONFIG) config: Config`. */
export const CONFIG: unique symbol = Symbol.for('hawser.config');

/** A decorator that fits only a constructor parameter to which a `T` can be assigned. */
export type Injection<T> = <Target extends Token<unknown>, Index extends number>(
  target: Target,
  key: undefined,
  index: Index & ([T] extends [ConstructorParameters<Target>[Index]] ? unknown : 'the token has another type'),
) => void;

type AnyToken = Token<unknown> | typeof CONFIG;

const declared = new WeakMap<object, Map<number, AnyToken | undefined>>();

/** Marks a constructor parameter: `constructor(@inject(Executor) private readonly executor: Executor) {}`. */
export function inject<T = never>(token: Token<T> | typeof CONFIG): Injection<T> {
  return (target, key, index) => {
    declared.set(target, (declared.get(target) ?? new Map<number, AnyToken>()).set(index, token));
    tsyringeInject(asTsyringeToken(token))(target, key, index);
  };
}

/** The token of each constructor parameter, with `undefined` where the `@inject` was forgotten. */
export function dependenciesOf(target: Token<unknown>): (AnyToken | undefined)[] {
  const parent = Object.getPrototypeOf(target) as Token<unknown>;
  const tokens = declared.get(target) ?? listedBy(target);
  // A subclass with no constructor of its own passes its arguments on.
  if (tokens.size === 0 && target.length === 0 && parent !== Function.prototype) return dependenciesOf(parent);
  const count = Math.max(target.length, ...[...tokens.keys()].map((index) => index + 1));
  return Array.from({ length: count }, (_, index) => tokens.get(index));
}

function listedBy(target: Token<unknown>): Map<number, AnyToken | undefined> {
  const listed: unknown = Object.hasOwn(target, 'inject') ? Reflect.get(target, 'inject') : [];
  const isToken = (value: unknown): value is AnyToken => value === CONFIG || typeof value === 'function';
  return new Map(
    Array.isArray(listed) ? listed.map((value: unknown, index) => [index, isToken(value) ? value : undefined]) : [],
  );
}

/** tsyringe keys on identity, so an abstract class serves as a token although its types ask for a concrete one. */
export function asTsyringeToken<T>(token: Token<T> | typeof CONFIG): (new (...dependencies: unknown[]) => T) | symbol {
  return token as (new (...dependencies: unknown[]) => T) | symbol;
}
