import { type Class, CONFIG, type Token, asTsyringeToken, dependenciesOf } from './inject.js';
import { type DependencyContainer, Lifecycle, container as root, inject, injectable } from 'tsyringe';
import { InvalidArgument } from '../errors.js';

/** Stands in for one injected part. Make one with {@link replace}. */
export interface Replacement {
  readonly token: Token<unknown>;
  readonly value: unknown;
}

/** Has `value` injected wherever `token` is asked for: one of the sdk's services, or a class of the back end. */
export function replace<T>(token: Token<T>, value: NoInfer<T>): Replacement {
  return { token, value };
}

/** One back end's own tsyringe container. It builds each class once, and says what is wrong with one that it cannot. */
export class Container {
  private readonly child: DependencyContainer = root.createChildContainer();

  constructor(config: unknown, replacements: readonly Replacement[]) {
    this.child.registerInstance(CONFIG, config);
    for (const { token, value } of replacements) this.child.registerInstance(asTsyringeToken(token), value);
  }

  /** Has `token` mean this value, unless it was replaced. */
  provide<T>(token: Token<T>, value: T): void {
    if (!this.has(token)) this.child.registerInstance(asTsyringeToken(token), value);
  }

  /** Has `token` mean an instance of `implementation`, unless it was replaced. */
  implement<T>(token: Token<T>, implementation: Class<T>): void {
    if (!this.has(token)) this.register(token, implementation, []);
  }

  get<T>(token: Token<T>): T {
    if (!this.has(token)) this.register(token, token, []);
    return this.child.resolve<T>(asTsyringeToken(token));
  }

  private has(token: Token<unknown>): boolean {
    return this.child.isRegistered(asTsyringeToken(token));
  }

  private register(token: Token<unknown>, implementation: Token<unknown>, path: readonly Token<unknown>[]): void {
    if (path.includes(token)) {
      const circle = [...path, token].map(({ name }) => name).join(' needs ');
      throw new InvalidArgument(`${circle}. Move what they share into a class of its own.`);
    }
    dependenciesOf(implementation).forEach((dependency, index) => {
      // Without decorator metadata, tsyringe would pass `undefined` and say nothing.
      if (dependency === undefined) {
        throw new InvalidArgument(
          `Parameter ${index + 1} of the constructor of ${implementation.name} has no @inject(…). Add one, imported ` +
            'from @hawser/sdk, and declare the class that it names first.',
        );
      }
      if (dependency !== CONFIG && !this.has(dependency)) this.register(dependency, dependency, [...path, token]);
      // tsyringe does not look at a superclass's decorators.
      inject(asTsyringeToken(dependency))(implementation, undefined, index);
    });
    const useClass = implementation as new (...dependencies: unknown[]) => unknown;
    injectable()(useClass);
    this.child.register(asTsyringeToken(token), { useClass }, { lifecycle: Lifecycle.Singleton });
  }
}
