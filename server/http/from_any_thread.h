#pragma once

#include <memory>

#include <boost/asio/post.hpp>
#include <boost/asio/use_awaitable.hpp>

namespace stagepipe {

// Resumes the coroutine on its own thread, with what `start` passes to its argument on any.
template <class Item, class Start>
boost::asio::awaitable<std::unique_ptr<Item>> from_any_thread(Start start) {
  namespace asio = boost::asio;
  return asio::async_initiate<const asio::use_awaitable_t<>, void(std::unique_ptr<Item>)>(
      [](auto resume, Start begin) {
        begin([resume = std::move(resume)](Item item) mutable {
          const auto executor = asio::get_associated_executor(resume);
          asio::post(executor, [resume = std::move(resume),
                                boxed = std::make_unique<Item>(std::move(item))]() mutable {
            resume(std::move(boxed));
          });
        });
      },
      asio::use_awaitable, std::move(start));
}

}  // namespace stagepipe
