import 'reflect-metadata';
import { CONFIG, type Class, asTsyringeToken, dependenciesOf } from './inject.js';
import { type DependencyContainer, container as root, inject, injectable, instanceCachingFactory } from 'tsyringe';
import type { Token } from '../contracts/token.js';
import { InvalidArgument } from '../errors.js';
import { type Replacement, type Resolve, applyWrappers, checkReplacements } from './replacements.js';

/** One back end's own tsyringe container. It builds each class once, and says what is wrong with one that it cannot. */
export class Container {
  private readonly child: DependencyContainer = root.createChildContainer();
  /** What is being built, outermost first. */
  private readonly building: Token<unknown>[] = [];

  constructor(
    config: unknown,
    private readonly replacements: readonly Replacement[],
  ) {
    checkReplacements(replacements);
    this.child.registerInstance(CONFIG, config);
    for (const { token, value, wraps } of replacements) if (!wraps) this.bind(token, () => value);
  }

  /** Has `token` mean what `make` returns, unless it was replaced. */
  provide<T>(token: Token<T>, make: () => T): void {
    if (!this.has(token)) this.bind(token, make);
  }

  /** Has `token` mean the one instance of `implementation`, unless it was replaced. */
  implement<T>(token: Token<T>, implementation: Class<T>): void {
    this.provide(token, () => this.get(implementation));
  }

  readonly get: Resolve = <T>(token: Token<T>): T => {
    this.register(token);
    return this.child.resolve<T>(asTsyringeToken(token));
  };

  has(token: Token<unknown>): boolean {
    return this.child.isRegistered(asTsyringeToken(token));
  }

  private register(token: Token<unknown>): void {
    this.provide(token, () => this.construct(token));
  }

  private bind(token: Token<unknown>, make: () => unknown): void {
    const useFactory = instanceCachingFactory(() => {
      if (this.building.includes(token)) {
        const circle = [...this.building.slice(this.building.indexOf(token)), token].map(({ name }) => name);
        throw new InvalidArgument(`${circle.join(' needs ')}. Move what they share into a class of its own.`);
      }
      this.building.push(token);
      try {
        return applyWrappers(token, make(), this.replacements, this.get);
      } finally {
        this.building.pop();
      }
    });
    this.child.register(asTsyringeToken(token), { useFactory });
  }

  private construct(type: Token<unknown>): unknown {
    dependenciesOf(type).forEach((dependency, index) => {
      // Without decorator metadata, tsyringe would pass `undefined` and say nothing.
      if (dependency === undefined) {
        throw new InvalidArgument(
          `Parameter ${index + 1} of the constructor of ${type.name} has no @inject(…). Add one, imported ` +
            'from @hawser/sdk, and declare the class that it names first. In plain JavaScript, use `static inject = […]`.',
        );
      }
      if (dependency !== CONFIG) this.register(dependency);
      // tsyringe does not look at a superclass's decorators.
      inject(asTsyringeToken(dependency))(type, undefined, index);
    });
    const useClass = type as new (...dependencies: unknown[]) => unknown;
    injectable()(useClass);
    const unwrapped = Symbol(type.name);
    return this.child.register(unwrapped, { useClass }).resolve(unwrapped);
  }
}
